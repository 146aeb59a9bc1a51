/* Closing, duplicating and controlling descriptors. */
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "preload/newer.h"
#include "preload/real.h"
#include "preload/track.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/leave.h"
#include "sdp_core/process.h"
#include "sdp_core/share.h"
#include "sdp_core/stream.h"

enum { RANGE_UNSHARE = 1 << 1 };

WRAPPER int close(int fd)
{
    if (is_hidden(fd))
        return (int)libc_result(-EBADF);
    if (is_tracked(fd))
        untrack(fd);
    return REAL(close)(fd);
}

static void untrack_range(unsigned first, unsigned last)
{
    for (unsigned fd = first; fd <= last && fd < most(connection_table.size, epoll_table.size); fd++)
        untrack((int)fd);
}

static long close_one_by_one(unsigned first, unsigned last)
{
    struct rlimit limit = {0};
    SYS(prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
    for (unsigned fd = first; fd <= last && fd < limit.rlim_cur; fd++)
        SYS(close, fd);
    return 0;
}

static long close_span(unsigned first, unsigned last, bool must_succeed)
{
    long result = SYS(close_range, first, last, 0);
    return result < 0 && must_succeed ? close_one_by_one(first, last) : result;
}

static long close_around_ours(unsigned first, unsigned last, bool must_succeed)
{
    long result = 0;
    control_lock();
    untrack_range(first, last);
    for (int ours; !result && (ours = own_fd_next(first)) >= 0 && (unsigned)ours <= last; first = (unsigned)ours + 1)
        if ((unsigned)ours > first)
            result = close_span(first, (unsigned)ours - 1, must_succeed);
    if (!result && first <= last)
        result = close_span(first, last, must_succeed);
    control_unlock();
    return result;
}

WRAPPER int close_range(unsigned first, unsigned last, int flags)
{
    if (flags & RANGE_UNSHARE && !process_is_vfork_child())
        process_confine(REASON_SANDBOX);
    if (first > last || flags & ~RANGE_UNSHARE)
        return (int)libc_result(SYS(close_range, first, last, flags));
    /* An empty range tries the call, and does any unsharing, before we let go of anything. */
    long result = SYS(close_range, UINT_MAX, UINT_MAX, flags);
    return (int)libc_result(result < 0 ? result : close_around_ours(first, last, false));
}

WRAPPER void closefrom(int first)
{
    close_around_ours(first < 0 ? 0 : (unsigned)first, UINT_MAX, true);
}

static int copied(int original, int copy)
{
    if (copy >= 0)
        track_copy(original, copy);
    return copy;
}

WRAPPER int dup(int fd)
{
    return is_hidden(fd) ? (int)libc_result(-EBADF) : copied(fd, REAL(dup)(fd));
}

/* Frees `target`, unless the call is going to fail. */
static long make_way(int fd, int target)
{
    if (is_hidden(fd))
        return -EBADF;
    if (fd == target || (!is_tracked(target) && !own_fd_is(target)) || SYS(fcntl, fd, F_GETFD) < 0)
        return 0;
    if (process_is_vfork_child()) {
        /* The table stays the parent's, and must not send this child's writes to a ring. */
        if (connection_at(target))
            leave_for_now(connection_at(target), REASON_EXEC);
        return 0;
    }
    control_lock();
    bool freed = !own_fd_is(target) || service_evict(target);
    untrack(target);
    control_unlock();
    return freed ? 0 : -EMFILE;
}

WRAPPER int dup2(int fd, int target)
{
    if (libc_result(make_way(fd, target)) < 0)
        return -1;
    int result = REAL(dup2)(fd, target);
    return fd == target ? result : copied(fd, result);
}

WRAPPER int dup3(int fd, int target, int flags)
{
    if (!(flags & ~O_CLOEXEC) && libc_result(make_way(fd, target)) < 0)
        return -1;
    return copied(fd, REAL(dup3)(fd, target, flags));
}

/* Flags are the open file's, so a change by any holder concerns the one that has moved it. */
static void before_flags_change(struct connection *c, bool turns_async)
{
    share_claim(c);
    if (turns_async)
        leave_for_good(c, REASON_UNUSUAL_OPTION);
}

WRAPPER int fcntl(int fd, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    long argument = va_arg(rest, long);
    va_end(rest);
    if (is_hidden(fd))
        return (int)libc_result(-EBADF);
    struct connection *c = command == F_SETFL ? connection_at(fd) : NULL;
    if (c)
        before_flags_change(c, argument & O_ASYNC);
    int result = REAL(fcntl)(fd, command, argument);
    if (c)
        options_flags_changed(c);
    return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? copied(fd, result) : result;
}
ALSO_WRAPS(fcntl64, fcntl);

WRAPPER int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    int *argument = va_arg(rest, int *);
    va_end(rest);
    struct connection *c = argument ? connection_at(fd) : NULL;
    long unread = c && (unsigned)request == FIONREAD ? stream_unread(c) : -1;
    if (unread >= 0) {
        *argument = (int)unread;
        return 0;
    }
    bool sets_flags = c && ((unsigned)request == FIONBIO || (unsigned)request == FIOASYNC);
    if (sets_flags)
        before_flags_change(c, (unsigned)request == FIOASYNC && *argument);
    int result = REAL(ioctl)(fd, request, argument);
    if (sets_flags)
        options_flags_changed(c);
    return result;
}
