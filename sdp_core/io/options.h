/* Socket options: those that decide how a call blocks, those that we override unseen, and those that only TCP serves.
 */
#ifndef SDP_IO_OPTIONS_H
#define SDP_IO_OPTIONS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

struct connection;

/* Read from the kernel when a call is about to block, and kept while the connection is managed. */
struct blocking {
    atomic_bool known, nonblocking;
    _Atomic uint64_t receive_timeout, send_timeout;
};

enum override { OVERRIDE_KEEPALIVE, OVERRIDE_KEEPIDLE, OVERRIDE_SNDBUF, OVERRIDE_NOTSENT_LOWAT, OVERRIDE_COUNT };

/* The program's own values. */
struct overrides {
    unsigned overridden; /* a bit for each */
    int values[OVERRIDE_COUNT];
    int buffer_lock;
    bool linger_armed, keeps_alive;
    struct linger linger;
};

/* How long a call may block: 0 to NEVER. */
uint64_t options_timeout(struct connection *connection, bool sending);
void options_flags_changed(struct connection *connection);

/* Under both locks: how much the channel may hold. It follows a small SO_SNDBUF, down to 128 KiB. */
void options_size_window(struct connection *connection);

bool options_allow_move(int fd);

/* Under the outgoing lock. With linger 0 armed, our death resets the connection instead of ending it after a gap. */
void options_set_linger_zero(struct connection *connection, bool armed);
bool options_raise_send_buffer(struct connection *connection); /* false if it was raised before */
void options_restore_send_buffer(struct connection *connection);
/* Notes the program's linger for a child about to be forked; and has that child take it as the value to restore. */
void options_note_linger(struct connection *connection);
void options_inherit_linger(struct connection *connection);
void options_keep_alive(struct connection *connection, bool on);
bool options_close_blocks(struct connection *connection);

/* The program's setsockopt and getsockopt. False: call the kernel. */
bool options_set(struct connection *connection, int level, int name, const void *value, socklen_t size, long *result);
bool options_get(struct connection *connection, int level, int name, void *value, socklen_t *size);

#endif
