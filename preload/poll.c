/* poll and ppoll. */
#include "sdp_core/wait/poll.h"

#include "preload/fortify.h"
#include "preload/waiting.h"

/* glibc 2.35 and 2.36 declare the array write-only. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

/* The kernel refuses a longer array unread, unless RLIMIT_NOFILE is as high. */
enum { MOST_DESCRIPTORS = 1 << 20 };

static bool concerns_us(const struct pollfd *fds, nfds_t count)
{
    bool concerns = false;
    for (nfds_t i = 0; fds && connection_table.size && count <= MOST_DESCRIPTORS && i < count; i++)
        concerns |= prepare_to_poll(fds[i].fd);
    return concerns;
}

static OUT_OF_LINE int serve(struct pollfd *fds, nfds_t count, uint64_t span, const sigset_t *mask)
{
    cancellation_point();
    return (int)libc_result(poll_descriptors(fds, count, connection_at, &(struct wait){.span = span, .mask = mask}));
}

WRAPPER int poll(struct pollfd *fds, nfds_t count, int timeout)
{
    if (!concerns_us(fds, count))
        return REAL(poll)(fds, count, timeout);
    return serve(fds, count, span_of_milliseconds(timeout), NULL);
}

WRAPPER int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
    if (!concerns_us(fds, count) || !timeout_is_valid(timeout))
        return REAL(ppoll)(fds, count, timeout, mask);
    return serve(fds, count, span_of(timeout), mask);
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
