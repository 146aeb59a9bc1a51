/* The program's view of its socket options, and those that decide how a call blocks. */
#ifndef SDP_IO_OPTIONS_H
#define SDP_IO_OPTIONS_H

#include "sdp_core/connection/connection.h"

/* How long a call may block: 0 to NEVER. */
uint64_t options_timeout(struct stream *stream, bool sending);
void options_flags_changed(struct stream *stream, bool is_nonblocking);

/* Whether the program has set TCP_INQ, on the socket or on its listener. */
bool options_has_inq(struct connection *connection);

/* The program's setsockopt and getsockopt. False: call the kernel. */
bool options_set(struct connection *connection, int level, int name, const void *value, socklen_t size, long *result);
bool options_get(struct connection *connection, int level, int name, void *value, socklen_t *size);

/* The kernel has given the program this answer for SO_ERROR. */
void options_note_error(struct connection *connection, const void *value, socklen_t size);

#endif
