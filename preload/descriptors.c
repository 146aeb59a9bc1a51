/* Closing, duplicating and controlling descriptors. */
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "preload/libc/newer.h"
#include "preload/libc/real.h"
#include "preload/table/track.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/connection/claim.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/io/data_calls.h"
#include "sdp_core/io/options.h"
#include "sdp_core/process/process.h"

enum { RANGE_UNSHARE = 1 << 1 };

/* True if it has closed the descriptor too. */
static bool untrack_and_close(int fd)
{
    control_lock();
    bool closes = untrack_begin(fd);
    if (closes)
        SYS(close, fd);
    untrack_end(fd);
    control_unlock();
    return closes;
}

WRAPPER int close(int fd)
{
    if (is_hidden(fd))
        return (int)libc_result(-EBADF);
    return is_tracked(fd) && untrack_and_close(fd) ? 0 : REAL(close)(fd);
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

/* The next number from `first` on that is not simply the kernel's to close, or -1. */
static int next_special(unsigned first, unsigned last)
{
    int ours = own_fd_next(first);
    size_t end = least(ours < 0 ? SIZE_MAX : (size_t)ours, most(connection_table.size, epoll_table.size));
    for (unsigned fd = first; fd <= last && fd < end; fd++)
        if (is_tracked((int)fd))
            return (int)fd;
    return ours >= 0 && (unsigned)ours <= last ? ours : -1;
}

static long close_around_ours(unsigned first, unsigned last, bool must_succeed)
{
    long result = 0;
    control_lock();
    for (int special; !result && (special = next_special(first, last)) >= 0; first = (unsigned)special + 1) {
        if ((unsigned)special > first)
            result = close_span(first, (unsigned)special - 1, must_succeed);
        if (!own_fd_is(special) && !untrack_and_close(special))
            SYS(close, special);
    }
    if (!result && first <= last)
        result = close_span(first, last, must_succeed);
    control_unlock();
    return result;
}

WRAPPER int close_range(unsigned first, unsigned last, int flags)
{
    if (flags & RANGE_UNSHARE && !is_vfork_child())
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

static bool is_open(int fd)
{
    return SYS(fcntl, fd, F_GETFD) >= 0;
}

/* Under the control lock, which keeps the service thread from holding a free number. False: call the kernel. */
static bool replace_locked(int fd, int target, int flags, long *result)
{
    *result = -EMFILE;
    if (own_fd_is(target) && !service_evict(target))
        return true;
    bool was_open = is_open(target);
    /* A call that another thread has begun on the old file may yet reach the kernel, and find this socket. */
    if (was_open && connection_at(fd) && connection_at(fd) != connection_at(target))
        return_for_now(connection_at(fd),
                       stream_because(&connection_at(fd)->stream, REASON_UNUSUAL_CALL, "dup2 onto an open descriptor"));
    bool at_once = untrack_begin(target) || !was_open; /* otherwise closing the old file may block */
    if (at_once)
        *result = SYS(dup3, fd, target, flags);
    untrack_end(target);
    if (at_once && *result >= 0)
        track_copy(fd, target);
    return at_once;
}

/* False: call the kernel, and track the copy. */
static bool replace(int fd, int target, int flags, long *result)
{
    *result = -EBADF;
    if (is_hidden(fd))
        return true;
    if (fd == target || (!is_tracked(target) && !own_fd_is(target) && !service_running()) || !is_open(fd))
        return false;
    if (is_vfork_child()) {
        /* The table stays the parent's, and must not send this child's writes to a ring. */
        if (connection_at(target))
            return_for_now(connection_at(target), REASON_EXEC);
        return false;
    }
    control_lock();
    bool done = replace_locked(fd, target, flags, result);
    control_unlock();
    return done;
}

WRAPPER int dup2(int fd, int target)
{
    long result;
    if (replace(fd, target, 0, &result))
        return (int)libc_result(result);
    return fd == target ? REAL(dup2)(fd, target) : copied(fd, REAL(dup2)(fd, target));
}

WRAPPER int dup3(int fd, int target, int flags)
{
    long result;
    if (!(flags & ~O_CLOEXEC) && replace(fd, target, flags, &result))
        return (int)libc_result(result);
    return copied(fd, REAL(dup3)(fd, target, flags));
}

/* Flags are the open file's, so a change by any holder concerns the one that has moved it. */
static void before_flags_change(struct connection *c, bool turns_async)
{
    connection_claim(c);
    if (turns_async)
        return_for_good(c, stream_because(&c->stream, REASON_UNUSUAL_OPTION, "O_ASYNC"));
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
        options_flags_changed(&c->stream, !result && argument & O_NONBLOCK);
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
    long unread = c && (unsigned)request == FIONREAD ? connection_unread(c) : -1;
    if (unread >= 0) {
        *argument = (int)unread;
        return 0;
    }
    bool sets_flags = c && ((unsigned)request == FIONBIO || (unsigned)request == FIOASYNC);
    if (sets_flags)
        before_flags_change(c, (unsigned)request == FIOASYNC && *argument);
    int result = REAL(ioctl)(fd, request, argument);
    if (sets_flags)
        options_flags_changed(&c->stream, !result && (unsigned)request == FIONBIO && *argument);
    return result;
}
