/* poll and ppoll. */
#include <sys/resource.h>

#include "preload/libc/fortify.h"
#include "preload/table/track.h"
#include "preload/waiting.h"
#include "sdp_core/poll/poll_cache.h"

/* glibc 2.35 and 2.36 declare the array write-only. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

/* What RLIMIT_NOFILE was when an array was last longer than this. */
static _Atomic rlim_t known_limit;

void poll_forget_limit(void)
{
    known_limit = 0;
}

static bool is_within_limit(nfds_t count)
{
    if (LIKELY(count <= atomic_load_explicit(&known_limit, memory_order_relaxed)))
        return true;
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    SYS(prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
    known_limit = limit.rlim_cur;
    return count <= limit.rlim_cur;
}

/* The kernel refuses a longer array unread, unless RLIMIT_NOFILE is as high. */
enum { MOST_DESCRIPTORS = 1 << 20 };

static unsigned prepare_all(const struct pollfd *fds, nfds_t count)
{
    unsigned concerns = 0;
    for (nfds_t i = 0; fds && connection_table.size && count <= MOST_DESCRIPTORS && i < count; i++)
        concerns |= prepare_to_poll(fds[i].fd);
    return concerns && is_within_limit(count) ? concerns : 0;
}

/* Returns how many sets turn out to have nothing for the program. */
static long clear_idle_sets(struct pollfd *fds, size_t count)
{
    long cleared = 0;
    for (struct pollfd *entry = fds; entry < fds + count; entry++) {
        struct epoll_set *set = entry->revents & POLLNVAL || !entry->revents ? NULL : epoll_set_at(entry->fd);
        if (set && !epoll_set_confirm_readable(set, entry->fd)) {
            entry->revents = 0;
            cleared++;
        }
    }
    return cleared;
}

long poll_prepared(struct pollfd *fds, size_t count, unsigned concerns, struct wait *wait)
{
    for (;;) {
        long result = poll_with_cache(fds, count, connection_at, wait);
        if (LIKELY(!(concerns & POLLS_SET)) || result <= 0 || (result -= clear_idle_sets(fds, count)))
            return result;
    }
}

/* The limit leaves no room for our own entries, as it was lowered below the number of open descriptors. */
static int leave_to_kernel(struct pollfd *fds, nfds_t count, struct wait *wait)
{
    poll_forget_limit();
    for (nfds_t i = 0; i < count && is_within_limit(count); i++)
        if (connection_at(fds[i].fd))
            hand_over(fds[i].fd, REASON_RESOURCES);
    struct timespec timeout = clock_timespec(wait->span);
    return REAL(ppoll)(fds, count, wait->span == NEVER ? NULL : &timeout, wait->mask);
}

static OUT_OF_LINE int serve(struct pollfd *fds, nfds_t count, unsigned concerns, uint64_t span, const sigset_t *mask)
{
    struct wait wait = {.span = span, .mask = mask};
    cancellation_point();
    long result = poll_prepared(fds, count, concerns, &wait);
    return UNLIKELY(result == -EINVAL) ? leave_to_kernel(fds, count, &wait) : (int)libc_result(result);
}

WRAPPER int poll(struct pollfd *fds, nfds_t count, int timeout)
{
    unsigned concerns = prepare_all(fds, count);
    if (!concerns)
        return REAL(poll)(fds, count, timeout);
    return serve(fds, count, concerns, span_of_milliseconds(timeout), NULL);
}

WRAPPER int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
    unsigned concerns = prepare_all(fds, count);
    if (!concerns || !timeout_is_valid(timeout))
        return REAL(ppoll)(fds, count, timeout, mask);
    return serve(fds, count, concerns, span_of(timeout), mask);
}

WRAPPER int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t size)
{
    check_fits(count, size / sizeof *fds);
    return poll(fds, count, timeout);
}

WRAPPER int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask,
                        size_t size)
{
    check_fits(count, size / sizeof *fds);
    return ppoll(fds, count, timeout, mask);
}
