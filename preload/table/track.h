/* Keeps the tables true as the program opens, duplicates and closes descriptors. All keep errno. */
#ifndef SDP_PRELOAD_TABLE_TRACK_H
#define SDP_PRELOAD_TABLE_TRACK_H

#include "preload/table/table.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/connection/connection.h"

/* A new TCP socket, with the flags of socket or accept4. `listener` is NULL if it is not in the table. */
void track_socket(int fd, int flags, const struct sdp_options *sdp_options);
void track_accepted(int fd, int flags, struct connection *listener);
void track_epoll_set(int fd);

/* Whether the process has had a TCP socket, or has inherited one, as the children of Postfix's master do. Then the
 * rules have been read. */
bool track_has_tcp_socket(void);

/* A connected socket that has come from another process with this mark: see marks.h. The first of its descriptors. */
void track_received(int fd, uint64_t mark, bool is_standard);
/* Another of them. */
void track_received_copy(int original, int copy);

/* Whether closing or copying the descriptor concerns us. */
static inline bool is_tracked(int fd)
{
    return connection_at(fd) || epoll_set_at(fd);
}

/* One of ours, which the program must take for closed. While signals are deferred, the caller is a library that works
 * for us. */
static inline bool is_hidden(int fd)
{
    return UNLIKELY(own_fd_is(fd)) && !deferral.depth;
}

/* After `copy` has become a duplicate of `original`. */
void track_copy(int original, int copy);

/* Around the closing or replacing of a descriptor, under the control lock. Calls on it wait meanwhile. If the first
 * gives true, a call that went straight to the kernel would overtake the stream, so the kernel's change must come
 * before the second; it does not block then. */
bool untrack_begin(int fd);
void untrack_end(int fd);

/* Both, for a descriptor that is on TCP, or was closed where we could not see. */
void untrack(int fd);

/* A new descriptor of any other kind, or -1. */
static inline void track_other(int fd)
{
    if (UNLIKELY(is_tracked(fd)) && !deferral.depth)
        untrack(fd);
}

/* The descriptor is about to reach code that we cannot see: returns what is behind it, for good. */
void hand_over(int fd, enum reason reason);

/* The same for a call that only the kernel serves. */
static inline void hand_over_for(int fd, const char *call)
{
    struct connection *c = connection_at(fd);
    if (c)
        stream_because(&c->stream, REASON_UNUSUAL_CALL, call);
    hand_over(fd, REASON_UNUSUAL_CALL);
}

#endif
