/* libc's syscall(): a call that concerns us goes to its wrapper. */
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include "preload/fork.h"
#include "preload/io_uring.h"
#include "preload/libc/newer.h"
#include "preload/libc/real.h"
#include "preload/main_thread.h"
#include "preload/privileges.h"
#include "preload/sandbox.h"
#include "preload/start.h"
#include "preload/table/track.h"
#include "sdp_core/base/deferral.h"

typedef void any_function(void);
typedef long long_function(long, long, long, long, long, long);
typedef int int_function(long, long, long, long, long, long);

/* Wrappers that take the system call's own arguments, in registers alike. */
struct detour {
    any_function *wrapper;
    bool returns_int;
    bool always; /* else only once the process has a TCP socket */
};

/* A switch in place of a table, which would cost every process its relocations. */
static struct detour detour_of(long number)
{
#define TO_LONG(call)                            \
    case SYS_##call:                             \
        return (struct detour)                   \
        {                                        \
            (any_function *)(call), false, false \
        }
#define TO_INT(call, always)                     \
    case SYS_##call:                             \
        return (struct detour)                   \
        {                                        \
            (any_function *)(call), true, always \
        }
    switch (number) {
        TO_LONG(read);
        TO_LONG(readv);
        TO_LONG(recvfrom);
        TO_LONG(recvmsg);
        TO_LONG(write);
        TO_LONG(writev);
        TO_LONG(sendto);
        TO_LONG(sendmsg);
        TO_LONG(sendfile);
        TO_LONG(splice);
        TO_INT(recvmmsg, false);
        TO_INT(sendmmsg, false);
        TO_INT(bind, false);
        TO_INT(connect, false);
        TO_INT(listen, false);
        TO_INT(accept, false);
        TO_INT(accept4, false);
        TO_INT(shutdown, false);
        TO_INT(setsockopt, false);
        TO_INT(getsockopt, false);
        TO_INT(close, false);
        TO_INT(close_range, false);
        TO_INT(dup, false);
        TO_INT(dup3, false);
        TO_INT(fcntl, false);
        TO_INT(ioctl, false);
        TO_INT(ppoll, false);
        TO_INT(epoll_ctl, false);
        TO_INT(epoll_pwait, false);
        TO_INT(epoll_pwait2, false);
        TO_INT(execve, false);
        TO_INT(execveat, false);
        TO_INT(epoll_create1, true);
        TO_INT(prctl, true);
        TO_INT(mlockall, true);
        TO_INT(munlockall, true);
        TO_INT(unshare, true);
        TO_INT(setns, true);
#if defined(__x86_64__)
        TO_INT(dup2, false);
        TO_INT(poll, false);
        TO_INT(select, false);
        TO_INT(epoll_wait, false);
#endif
    default:
        return (struct detour){0};
    }
}

static long to_kernel(long number, const long *a)
{
    return libc_result(sys_call(number, a[0], a[1], a[2], a[3], a[4], a[5]));
}

static long to_fork(long number, const long *a, unsigned long flags)
{
    bool is_fork = fork_prepare(flags);
    long child = to_kernel(number, a);
    if (is_fork)
        fork_finish(!child);
    return child;
}

static long submit_aio(const long *a)
{
    struct iocb *const *requests = (struct iocb *const *)a[2];
    for (long i = 0; connection_table.size && requests && i < a[1]; i++)
        if (requests[i])
            hand_over_for((int)requests[i]->aio_fildes, "io_submit");
    return to_kernel(SYS_io_submit, a);
}

static long special(long number, const long *a)
{
    switch (number) {
    case SYS_preadv2:
        return preadv2((int)a[0], (void *)a[1], (int)a[2], a[3], (int)a[5]);
    case SYS_pwritev2:
        return pwritev2((int)a[0], (void *)a[1], (int)a[2], a[3], (int)a[5]);
    case SYS_pselect6:
        return pselect((int)a[0], (void *)a[1], (void *)a[2], (void *)a[3], (void *)a[4], a[5] ? *(void **)a[5] : NULL);
    case SYS_seccomp:
        return sandbox_seccomp((unsigned)a[0], (unsigned)a[1], a[2]);
    case SYS_io_uring_setup:
    case SYS_io_uring_enter:
        return io_uring_system_call(number, a);
    case SYS_io_submit:
        return submit_aio(a);
    case SYS_clone:
        return to_fork(number, a, (unsigned long)a[0]);
    case SYS_clone3:
        return to_fork(number, a, a[0] ? *(unsigned long *)a[0] : CLONE_THREAD);
#if defined(__x86_64__)
    case SYS_fork:
        return to_fork(number, a, 0);
#endif
    case SYS_exit:
        thread_ends();
        return to_kernel(number, a);
    case SYS_exit_group:
        finish();
        return to_kernel(number, a);
    default:
        return privileges_call(number, a);
    }
}

WRAPPER long syscall(long number, ...)
{
    long a[6];
    va_list rest;
    va_start(rest, number);
    for (size_t i = 0; i < COUNT_OF(a); i++)
        a[i] = va_arg(rest, long);
    va_end(rest);
    if (number == SYS_futex || deferral.depth)
        return to_kernel(number, a);
    /* Allocators call this while they start, when the dlsym behind a wrapper would deadlock. */
    struct detour detour = detour_of(number);
    if (!detour.wrapper || (!detour.always && !connection_table.size && !epoll_table.size))
        return special(number, a);
    if (detour.returns_int)
        return ((int_function *)detour.wrapper)(a[0], a[1], a[2], a[3], a[4], a[5]);
    return ((long_function *)detour.wrapper)(a[0], a[1], a[2], a[3], a[4], a[5]);
}
