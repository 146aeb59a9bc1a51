/* Socket options that the library sets for a while, unseen by the program. All under the outgoing lock. */
#ifndef SDP_STREAM_OVERRIDES_H
#define SDP_STREAM_OVERRIDES_H

#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>

enum override { OVERRIDE_KEEPALIVE, OVERRIDE_KEEPIDLE, OVERRIDE_SNDBUF, OVERRIDE_NOTSENT_LOWAT, OVERRIDE_COUNT };

/* The program's own values. */
struct overrides {
    unsigned active; /* a bit for each */
    int values[OVERRIDE_COUNT];
    int buffer_lock;
    bool linger_armed, keeps_alive;
    struct linger linger;
    /* While a ring carries the bytes, TCP_CORK does nothing, and a web server sets it twice for each file. */
    enum { CORK_IN_KERNEL, CORK_MAY_BE_NOTED, CORK_OFF, CORK_NOTED } cork; /* in the last two the kernel's is off */
};

/* With linger 0 armed, our death resets the connection instead of ending it after a gap. */
void overrides_set_linger_zero(struct overrides *overrides, int fd, bool armed);
bool overrides_raise_send_buffer(struct overrides *overrides, int fd); /* false if it was raised before */
void overrides_restore_send_buffer(struct overrides *overrides, int fd);
/* Notes the program's linger for a child about to be forked; and has that child take it as the value to restore. */
void overrides_note_linger(struct overrides *overrides, int fd);
void overrides_inherit_linger(struct overrides *overrides, int fd);
void overrides_keep_alive(struct overrides *overrides, int fd, bool on);
void overrides_note_cork(struct overrides *overrides, int fd, bool on); /* when a channel opens, and closes */
bool overrides_close_blocks(struct overrides *overrides, int fd);

/* The program's setsockopt and getsockopt, which see its own values. */
bool overrides_concern(int level, int name);
long overrides_set_option(struct overrides *overrides, int fd, int level, int name, const void *value, socklen_t size);
bool overrides_get_option(const struct overrides *overrides, int fd, int level, int name, void *value, socklen_t *size);

/* Fills in getsockopt's result, cut to the caller's size as the kernel does. */
static inline bool answer_option(void *value, socklen_t *size, const void *ours, socklen_t our_size)
{
    *size = *size < our_size ? *size : our_size;
    memcpy(value, ours, *size);
    return true;
}

#endif
