/* Putting another socket behind the descriptors of one that is neither connected nor listening. All under the control
 * lock. */
#ifndef SDP_PRELOAD_FAMILY_SWAP_H
#define SDP_PRELOAD_FAMILY_SWAP_H

#include "sdp_core/connection/connection.h"

/* Whether the option matters, yet cannot be read back. Needs no lock. */
bool swap_would_lose(int level, int name);

/* Why the socket must stay as it is, if so. */
enum reason swap_obstacle(struct connection *connection);

/* Gives `fresh` the options that the program has set. */
void swap_copy_options(const struct stream *stream, int fresh);

/* From now on `fresh` is behind every duplicate, with the old flags and epoll registrations. It stays open. */
void swap_in(struct connection *connection, int fresh);

/* Adds `fd`, or deletes it, wherever the kernel has the socket in an epoll set. With -1, the socket itself. */
void swap_register(const struct stream *stream, int operation, int fd);

#endif
