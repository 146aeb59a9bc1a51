/* What the wrappers of poll, select and epoll share. */
#ifndef SDP_PRELOAD_WAITING_H
#define SDP_PRELOAD_WAITING_H

#include "preload/table/io.h"
#include "sdp_core/poll/epoll_set.h"
#include "sdp_core/poll/poll_cache.h"

static inline uint64_t span_of_milliseconds(int timeout)
{
    return timeout < 0 ? NEVER : (uint64_t)timeout * MILLISECOND;
}

static inline bool timeout_is_valid(const struct timespec *timeout)
{
    return !timeout || (timeout->tv_sec >= 0 && (uint64_t)timeout->tv_nsec < SECOND);
}

static inline uint64_t span_of(const struct timespec *timeout)
{
    return timeout ? clock_span(timeout->tv_sec, timeout->tv_nsec) : NEVER;
}

/* RLIMIT_NOFILE may have changed. */
void poll_forget_limit(void);

/* What in a poll or select concerns us: connections, and epoll sets that hold moved ones. */
enum { POLLS_CONNECTION = 1, POLLS_SET = 2 };

/* Returns which of those the descriptor is, or 0. An epoll set is made fit for the kernel's poll. */
static inline unsigned prepare_to_poll(int fd)
{
    if (poll_cache_state(fd))
        return POLLS_CONNECTION;
    struct connection *c = connection_at(fd);
    if (c)
        return connection_concerns_poll(c) ? POLLS_CONNECTION : 0;
    struct epoll_set *set = epoll_set_at(fd);
    if (set)
        epoll_set_observe(set);
    return set && set->adopted ? POLLS_SET : 0;
}

/* As poll_descriptors. `concerns` is what prepare_to_poll said of them all. */
long poll_prepared(struct pollfd *fds, size_t count, unsigned concerns, struct wait *wait);

#endif
