/* The epoll calls. */
#include "preload/libc/newer.h"
#include "preload/table/track.h"
#include "preload/waiting.h"
#include "sdp_core/base/fd_gate.h"
#include "sdp_core/connection/move.h"

static int created(int fd)
{
    if (fd >= 0)
        track_epoll_set(fd);
    return fd;
}

WRAPPER int epoll_create(int size)
{
    return created(REAL(epoll_create)(size));
}

WRAPPER int epoll_create1(int flags)
{
    return created(REAL(epoll_create1)(flags));
}

WRAPPER int epoll_ctl(int set_fd, int operation, int fd, struct epoll_event *event)
{
    struct connection *c = connection_at(fd);
    struct epoll_set *set = epoll_set_at(set_fd);
    if ((!c && is_hidden(fd)) || (!set && is_hidden(set_fd)))
        return (int)libc_result(-EBADF);
    if (c && UNLIKELY(c->family.second_listener >= 0))
        SYS(epoll_ctl, set_fd, operation, c->family.second_listener, event);
    if (c && set && (c->mode != MODE_KERNEL || !LIST_EMPTY(&c->stream.watchers.registrations)))
        return (int)libc_result(epoll_set_control(set, operation, fd, c, event));
    int result = REAL(epoll_ctl)(set_fd, operation, fd, event);
    if (result || operation != EPOLL_CTL_ADD)
        return result;
    if (!set) { /* it came from another process, which may be the one that waits on it */
        hand_over(fd, REASON_PASSED);
    } else if (epoll_set_at(fd)) {
        set->has_nested = true;
        epoll_set_observe(epoll_set_at(fd));
    }
    return result;
}

/* The wait in the kernel, by the name that the program used: its sandbox may allow no other. */
typedef int kernel_wait(int fd, struct epoll_event *events, int capacity, uint64_t span, const sigset_t *mask);

static int by_epoll_wait(int fd, struct epoll_event *events, int capacity, uint64_t span, const sigset_t *mask)
{
    (void)mask;
    return REAL(epoll_wait)(fd, events, capacity, clock_milliseconds(span));
}

static int by_epoll_pwait(int fd, struct epoll_event *events, int capacity, uint64_t span, const sigset_t *mask)
{
    return REAL(epoll_pwait)(fd, events, capacity, clock_milliseconds(span), mask);
}

static int pwait2(int fd, struct epoll_event *events, int capacity, const struct timespec *timeout,
                  const sigset_t *mask)
{
    __typeof__(epoll_pwait2) *real = REAL(epoll_pwait2);
    if (real)
        return real(fd, events, capacity, timeout, mask);
    return (int)libc_result(SYS(epoll_pwait2, fd, events, capacity, timeout, mask, sizeof(uint64_t)));
}

static int by_epoll_pwait2(int fd, struct epoll_event *events, int capacity, uint64_t span, const sigset_t *mask)
{
    struct timespec timeout = clock_timespec(span);
    return pwait2(fd, events, capacity, span == NEVER ? NULL : &timeout, mask);
}

static uint64_t span_in_kernel(struct wait *wait)
{
    if ((!wait->span || wait->span == NEVER) && wait_wakes_by == NEVER)
        return wait->span;
    uint64_t now = clock_now();
    return clock_left(least(wait_deadline(wait, now), move_check_silent(now)), now);
}

static int sleep_in_kernel(struct epoll_set *set, int fd, struct epoll_event *events, int capacity, struct wait *wait,
                           kernel_wait *in_kernel)
{
    uint64_t span = span_in_kernel(wait);
    volatile int count;
    /* Count, then look; an adoption raises `adopted`, then looks at the count. */
    set->sleepers++;
    fd_gate_enter();
    pthread_cleanup_push(epoll_set_end_sleep, set);
    count = set->adopted ? 0 : in_kernel(fd, events, capacity, span, wait->mask);
    pthread_cleanup_pop(true);
    fd_gate_leave();
    return count;
}

static int wait_on(int fd, struct epoll_event *events, int capacity, struct wait *wait, kernel_wait *in_kernel)
{
    for (struct epoll_set *set; events && capacity > 0 && (set = epoll_set_at(fd));) {
        if (UNLIKELY(set->is_inherited))
            epoll_set_claim(set);
        if (UNLIKELY(set->has_nested))
            epoll_sets_refresh_observed();
        if (set->adopted) {
            cancellation_point();
            return (int)libc_result(epoll_set_wait(set, events, capacity, wait));
        }
        int count = sleep_in_kernel(set, fd, events, capacity, wait, in_kernel);
        int kept = count < 0 ? count : epoll_set_absorb(set, events, count);
        if (kept || (!count && !set->adopted && wait_verdict(wait)))
            return kept;
    }
    return in_kernel(fd, events, capacity, wait->span, wait->mask);
}

WRAPPER int epoll_wait(int fd, struct epoll_event *events, int capacity, int timeout)
{
    return wait_on(fd, events, capacity, &(struct wait){.span = span_of_milliseconds(timeout)}, by_epoll_wait);
}

WRAPPER int epoll_pwait(int fd, struct epoll_event *events, int capacity, int timeout, const sigset_t *mask)
{
    struct wait wait = {.span = span_of_milliseconds(timeout), .mask = mask};
    return wait_on(fd, events, capacity, &wait, by_epoll_pwait);
}

WRAPPER int epoll_pwait2(int fd, struct epoll_event *events, int capacity, const struct timespec *timeout,
                         const sigset_t *mask)
{
    if (!timeout_is_valid(timeout))
        return pwait2(fd, events, capacity, timeout, mask);
    return wait_on(fd, events, capacity, &(struct wait){.span = span_of(timeout), .mask = mask}, by_epoll_pwait2);
}
