#include "preload/sandbox.h"

#include <linux/seccomp.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "preload/fatal_signals.h"
#include "preload/libc/real.h"
#include "preload/privileges.h"
#include "preload/table/track.h"
#include "preload/waiting.h"
#include "sdp_core/base/log_fd.h"
#include "sdp_core/process/lock_in.h"
#include "sdp_core/process/process.h"

/* The kernel refuses a poll of more entries than the descriptor limit, and our sleeps add some. */
enum { FEWEST_DESCRIPTORS = 16 };
enum { PRCTL_ARGUMENTS = 4 };

static void confine(void)
{
    if (is_vfork_child())
        return;
    real_resolve_all();
    process_confine(REASON_SANDBOX);
    fatal_signals_release();
}

void stay_on_tcp(enum reason reason)
{
    if (process_is_confined() || is_vfork_child())
        return;
    process_suspend_for_good(reason);
    fatal_signals_release();
    /* That left out the connections which an ancestor has moved, or could. */
    for (int fd = 0; (unsigned)fd < connection_table.size; fd++)
        if (connection_at(fd))
            hand_over(fd, reason);
}

long sandbox_seccomp(long operation, long flags, long argument)
{
    /* libseccomp probes the kernel with calls that are meant to fail. */
    if ((operation == SECCOMP_SET_MODE_FILTER && argument) || (operation == SECCOMP_SET_MODE_STRICT && !flags))
        confine();
    return libc_result(SYS(seccomp, operation, flags, argument));
}

WRAPPER int prctl(int option, ...)
{
    long arguments[6] = {option};
    va_list rest;
    va_start(rest, option);
    for (size_t i = 1; i <= PRCTL_ARGUMENTS; i++)
        arguments[i] = va_arg(rest, long);
    va_end(rest);
    if (option == PR_SET_SECCOMP && ((int)arguments[1] == SECCOMP_MODE_STRICT || arguments[2]))
        confine();
    return (int)privileges_call(SYS_prctl, arguments);
}

/* The kernel refuses some namespaces to a process with threads, and ours would stay behind in the others. */
static int without_our_thread(long call, int first, int second)
{
    if (is_vfork_child())
        return (int)libc_result(sys_call(call, first, second, 0, 0, 0, 0));
    process_suspend(REASON_SANDBOX);
    long result = sys_call(call, first, second, 0, 0, 0, 0);
    if (!result && !process_is_confined())
        log_fd_renew_socket();
    process_resume();
    return (int)libc_result(result);
}

WRAPPER int unshare(int flags)
{
    if (flags & CLONE_FILES) /* one table cannot describe two sets of descriptors */
        confine();
    return without_our_thread(SYS_unshare, flags, 0);
}

WRAPPER int setns(int fd, int type)
{
    return without_our_thread(SYS_setns, fd, type);
}

WRAPPER int prlimit(pid_t process, __rlimit_resource_t resource, const struct rlimit *limit, struct rlimit *old)
{
    if (resource == RLIMIT_NOFILE && limit && limit->rlim_cur < FEWEST_DESCRIPTORS &&
        (!process || process == SYS(getpid)))
        confine();
    if (resource == RLIMIT_NPROC && limit && limit->rlim_cur <= 1 && (!process || process == SYS(getpid)) &&
        track_has_tcp_socket())
        lock_in_threads();
    long result = SYS(prlimit64, process, resource, limit, old);
    poll_forget_limit();
    if (limit && (resource == RLIMIT_AS || resource == RLIMIT_MEMLOCK))
        process_fit_memory_limits();
    return (int)libc_result(result);
}

WRAPPER int setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
    return prlimit(0, resource, limit, NULL);
}

/* On 64-bit systems the two structures are the same. */
WRAPPER int prlimit64(pid_t process, __rlimit_resource_t resource, const struct rlimit64 *limit, struct rlimit64 *old)
{
    return prlimit(process, resource, (const struct rlimit *)limit, (struct rlimit *)old);
}

WRAPPER int setrlimit64(__rlimit_resource_t resource, const struct rlimit64 *limit)
{
    return prlimit64(0, resource, limit, NULL);
}
