#include "sdp_core/base/seccomp.h"

#include <fcntl.h>
#include <gnu/libc-version.h>
#include <linux/futex.h>
#include <linux/netlink.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/reason.h"
#include "sdp_core/base/text_file.h"

#define CHILD_TIME (2 * SECOND)
enum { STATUS_SIZE = 64 << 10, CALL_CLONE3 = 435, NO_FD = -1, BAD_ADDRESS = 1 };
enum { USUAL_SETS = CALLS_OF_ANY_PATH | CALLS_OF_QUICK_SLEEP };
/* Those of pthread_create but for CLONE_SIGHAND, without which the kernel refuses. */
enum {
    THREAD_FLAGS = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_THREAD | CLONE_SYSVSEM | CLONE_SETTLS |
                   CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID
};

/* Flags are as we use them, since a filter may look at those; descriptors and addresses make the call do nothing. */
static const struct call {
    const char *name;
    short number;
    unsigned char sets;
    bool may_fail; /* its caller copes with a refusal */
    int arguments[4];
} calls[] = {
#define NEEDS(sets, name, ...)                     \
    {                                              \
#name, SYS_##name, CALLS_OF_##sets, false, \
        {                                          \
            __VA_ARGS__                            \
        }                                          \
    }
#define TRIES(sets, name, ...)                    \
    {                                             \
#name, SYS_##name, CALLS_OF_##sets, true, \
        {                                         \
            __VA_ARGS__                           \
        }                                         \
    }
    NEEDS(ANY_PATH, accept4, NO_FD, 0, 0, SOCK_CLOEXEC | SOCK_NONBLOCK),
    NEEDS(ANY_PATH, bind, NO_FD),
    NEEDS(ANY_PATH, connect, NO_FD),
    NEEDS(ANY_PATH, dup3, NO_FD, NO_FD),
    NEEDS(ANY_PATH, epoll_create1, EPOLL_CLOEXEC),
    NEEDS(ANY_PATH, epoll_ctl, NO_FD, EPOLL_CTL_ADD, NO_FD),
    NEEDS(ANY_PATH, epoll_pwait, NO_FD),
    NEEDS(QUICK_SLEEP, epoll_pwait2, NO_FD),
    NEEDS(ANY_PATH, eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK),
    NEEDS(ANY_PATH, fcntl, NO_FD, F_DUPFD_CLOEXEC),
    NEEDS(ANY_PATH, fcntl, NO_FD, F_GETFL),
    TRIES(ANY_PATH, fcntl, NO_FD, F_SETFD),
    NEEDS(ANY_PATH, fstat, NO_FD),
    NEEDS(ANY_PATH, futex, BAD_ADDRESS, FUTEX_WAKE),
    NEEDS(ANY_PATH, getpeername, NO_FD),
    NEEDS(ANY_PATH, getpid, 0),
    NEEDS(ANY_PATH, getsockname, NO_FD),
    NEEDS(ANY_PATH, getsockopt, NO_FD, SOL_SOCKET, SO_COOKIE),
    NEEDS(ANY_PATH, gettid, 0),
    NEEDS(ANY_PATH, ioctl, NO_FD, FIONREAD),
    NEEDS(ANY_PATH, listen, NO_FD),
    NEEDS(ANY_PATH, nanosleep, BAD_ADDRESS),
    NEEDS(ANY_PATH, ppoll, BAD_ADDRESS, 1, BAD_ADDRESS),
    NEEDS(ANY_PATH, recvfrom, NO_FD, 0, 0, MSG_DONTWAIT),
    NEEDS(ANY_PATH, sendto, NO_FD, 0, 0, MSG_DONTWAIT | MSG_NOSIGNAL),
    NEEDS(ANY_PATH, setsockopt, NO_FD, SOL_SOCKET, SO_LINGER),
    NEEDS(ANY_PATH, shutdown, NO_FD, SHUT_RDWR),
    NEEDS(SHM, shutdown, NO_FD, SHUT_RD),
    NEEDS(ANY_PATH, socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK),
    NEEDS(ANY_PATH, recvmsg, NO_FD, 0, MSG_DONTWAIT),
    NEEDS(ANY_PATH, rt_tgsigqueueinfo, 0),
    NEEDS(ANY_PATH, write, NO_FD),
    TRIES(ANY_PATH, capget, BAD_ADDRESS),
    TRIES(ANY_PATH, clone, THREAD_FLAGS),
    TRIES(ANY_PATH, getdents64, NO_FD),
    TRIES(ANY_PATH, getrandom, 0, 0, GRND_NONBLOCK),
    TRIES(ANY_PATH, getresuid, 0),
    TRIES(ANY_PATH, madvise, BAD_ADDRESS, 0, MADV_DONTFORK),
    TRIES(ANY_PATH, madvise, BAD_ADDRESS, 0, MADV_DONTNEED),
    TRIES(ANY_PATH, prctl, PR_SET_NAME, BAD_ADDRESS),
    TRIES(ANY_PATH, preadv2, NO_FD),
    TRIES(ANY_PATH, readlinkat, NO_FD, BAD_ADDRESS),
    TRIES(ANY_PATH, rt_sigpending, BAD_ADDRESS),
    TRIES(ANY_PATH, sched_yield, 0),
    TRIES(ANY_PATH, socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK),
    TRIES(ANY_PATH, tgkill, 0),
    NEEDS(SHM, fcntl, NO_FD, F_ADD_SEALS),
    NEEDS(SHM, fcntl, NO_FD, F_GET_SEALS),
    NEEDS(SHM, fstatfs, NO_FD),
    NEEDS(SHM, ftruncate, NO_FD),
    NEEDS(SHM, memfd_create, BAD_ADDRESS, MFD_CLOEXEC | MFD_ALLOW_SEALING),
    NEEDS(SHM, sendmsg, NO_FD, 0, MSG_DONTWAIT | MSG_NOSIGNAL),
    NEEDS(SHM, writev, NO_FD),
    TRIES(SHM, madvise, BAD_ADDRESS, 0, MADV_DOFORK),
    TRIES(SHM, madvise, BAD_ADDRESS, 0, MADV_REMOVE),
    TRIES(SHM, socket, AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG),
    TRIES(VERBS, inotify_add_watch, NO_FD),
    TRIES(VERBS, inotify_init1, O_CLOEXEC | O_NONBLOCK),
    TRIES(VERBS, sendmsg, NO_FD),
    TRIES(VERBS, socket, AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_ROUTE),
    TRIES(VERBS, socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_RDMA),
    TRIES(VERBS, uname, BAD_ADDRESS),
    NEEDS(CHOWN, fchown, NO_FD),
    NEEDS(CHOWN, geteuid, 0),
    NEEDS(FOLDER, fchmodat, NO_FD, BAD_ADDRESS),
    NEEDS(FOLDER, getdents64, NO_FD),
    NEEDS(FOLDER, getrandom, 0, 0, GRND_NONBLOCK),
    NEEDS(FOLDER, socket, AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK),
    NEEDS(FOLDER, unlinkat, NO_FD, BAD_ADDRESS),
};

/* A forked child has the same filters, and keeps these. */
static long filters_examined;
static unsigned forbidden;
static const char *refused_call;
/* In memory shared with the child, which may be killed. */
static volatile struct progress {
    const char *call;           /* that it is trying, or that was refused */
    const char *refused_socket; /* a path finds that out for itself, but cannot tell that a filter is the cause */
} * trying;

static struct kernel_sigaction programs_action;
static _Thread_local bool is_examining;

static long status_field(const char *status, const char *label)
{
    const char *line = strstr(status, label);
    return line ? strtol(line + strlen(label), NULL, 10) : -1;
}

/* From /proc if possible, as the loader's calls are surely allowed. Before Linux 5.9 any number counts as 1. */
static long count_filters(void)
{
    long count = -1;
    char *status = pages_take(STATUS_SIZE);
    if (status) {
        text_file_read("/proc/thread-self/status", status, STATUS_SIZE);
        count = status_field(status, "\nSeccomp_filters:");
        if (count < 0 && (count = status_field(status, "\nSeccomp:")) > 0)
            count = 1;
        pages_give(status, STATUS_SIZE);
    }
    if (count >= 0)
        return count;
    long mode = SYS(prctl, PR_GET_SECCOMP);
    return mode && mode != -EINVAL ? (long)most((size_t)filters_examined, 1) : 0;
}

static bool can_open(const char *path)
{
    long fd = SYS(openat, AT_FDCWD, path, O_PATH | O_CLOEXEC);
    if (fd >= 0)
        SYS(close, fd);
    return fd >= 0;
}

/* Such a child would be process 1 of the program's new namespace, which would end with it. */
static bool child_would_be_init(void)
{
    return !can_open("/proc/thread-self/ns/pid_for_children") && can_open("/proc/thread-self/ns/pid");
}

static _Noreturn void try_calls(unsigned sets, bool threads_use_clone3)
{
    /* Against a core file, twice over: the filter may kill for the second, and a pipe ignores the first. */
    SYS(prlimit64, 0, RLIMIT_CORE, &(struct rlimit){0});
    SYS(prctl, PR_SET_DUMPABLE, 0);
    SYS(rt_sigprocmask, SIG_BLOCK, &(uint64_t){signal_bit(SIGSYS)}, NULL, sizeof(uint64_t)); /* so a trap kills */
    if (threads_use_clone3)
        sys_call(CALL_CLONE3, 0, 0, 0, 0, 0, 0);
    bool is_refused = false;
    for (const struct call *call = calls; call < calls + COUNT_OF(calls); call++) {
        const int *a = call->arguments;
        if (trying && !is_refused)
            trying->call = call->name;
        long result = call->sets & sets ? sys_call(call->number, a[0], a[1], a[2], a[3], 0, 0) : 0;
        is_refused |= !call->may_fail && reason_of_error(result) == REASON_FORBIDDEN;
        if (trying && call->number == SYS_socket && a[2] != NETLINK_RDMA && result < 0 && !trying->refused_socket)
            trying->refused_socket = a[0] == AF_UNIX      ? "socket of AF_UNIX"
                                     : a[0] == AF_NETLINK ? "socket of AF_NETLINK"
                                                          : NULL;
    }
    SYS(exit, is_refused);
    SYS(exit_group, true);
    __builtin_unreachable();
}

/* 1 if the child lived and was refused nothing, else 0; or a negative errno. */
static long await_child(long child)
{
    int status = 0;
    long result;
    uint64_t began = clock_now();
    while (!(result = SYS(wait4, child, &status, __WCLONE | WNOHANG))) {
        uint64_t waited = clock_now() - began;
        if (waited > CHILD_TIME && SYS(kill, child, SIGKILL))
            return -EPERM;
        struct timespec pause = clock_timespec(waited / 4);
        SYS(futex, &(uint32_t){0}, FUTEX_WAIT_PRIVATE, 0, &pause); /* nanosleep is not known to be allowed yet */
    }
    if (result < 0)
        return result;
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL ? -EAGAIN : !status;
}

/* The child sends no signal when it ends, so no ordinary wait sees it. It has its own memory, since being undumpable is
 * a property of that, and before Linux 5.16 a fatal SIGSYS kills all who share it. */
static long child_survives(unsigned sets)
{
    bool threads_use_clone3 = strverscmp(gnu_get_libc_version(), "2.34") >= 0;
    long page = SYS(mmap, NULL, sizeof *trying, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    trying = page < 0 ? NULL : (struct progress *)page;
    long child = SYS(clone, 0);
    if (!child)
        try_calls(sets, threads_use_clone3);
    long result = child < 0 ? child : await_child(child);
    if (trying && result >= 0 && !refused_call && sets & CALLS_OF_ANY_PATH)
        refused_call = result ? trying->refused_socket : trying->call;
    if (trying)
        SYS(munmap, page, sizeof *trying);
    return result;
}

/* The sets that are allowed, or a negative errno. */
static long find_allowed_sets(unsigned sets)
{
    const unsigned candidates[] = {sets, sets & CALLS_OF_ANY_PATH, sets & CALLS_OF_SHM, sets & CALLS_OF_VERBS};
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        long result = child_survives(candidates[i]);
        if (result)
            return result < 0 ? result : candidates[i];
    }
    return 0;
}

/* Makes a call of ours fail. Another thread's trap gets what the program had arranged. */
static void trapped(int number, siginfo_t *info, void *context)
{
    if (is_examining) {
#if defined(__x86_64__)
        ((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = -ENOSYS;
#else
        ((ucontext_t *)context)->uc_mcontext.regs[0] = (uint64_t)-ENOSYS;
#endif
    } else if (programs_action.handler != SIG_DFL && programs_action.handler != SIG_IGN) {
        ((void (*)(int, siginfo_t *, void *))programs_action.handler)(number, info, context);
    } else {
        SYS(rt_sigaction, number, &programs_action, NULL, sizeof(uint64_t));
        SYS(tgkill, SYS(getpid), SYS(gettid), number);
    }
}

/* The filter may answer the child's very making with SIGSYS. No other handler runs meanwhile, nor in the child. */
static long with_traps_caught(long (*examine)(unsigned sets), unsigned sets)
{
    if (child_would_be_init())
        return -EAGAIN;
    uint64_t all_others = ~signal_bit(SIGSYS), mask = 0;
    SYS(rt_sigprocmask, SIG_SETMASK, &all_others, &mask, sizeof mask);
    SYS(rt_sigaction, SIGSYS, NULL, &programs_action, sizeof mask);
    int saved = errno;
    /* By libc, which knows how a handler returns. */
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = trapped, .sa_flags = SA_SIGINFO}, NULL);
    errno = saved;
    is_examining = true;
    long allowed = examine(sets);
    is_examining = false;
    SYS(rt_sigaction, SIGSYS, &programs_action, NULL, sizeof mask);
    SYS(rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
    return allowed;
}

bool seccomp_examine(void)
{
    if (seccomp_forbids(CALLS_OF_ANY_PATH))
        return false;
    long filters = count_filters();
    if (!filters || filters == filters_examined)
        return true;
    long allowed = with_traps_caught(find_allowed_sets, USUAL_SETS);
    if (allowed == -EAGAIN || allowed == -ENOMEM || allowed == -ECHILD)
        return false;
    filters_examined = filters;
    forbidden |= USUAL_SETS & ~(allowed < 0 ? 0 : (unsigned)allowed);
    return !seccomp_forbids(CALLS_OF_ANY_PATH);
}

const char *seccomp_refused_call(void)
{
    return refused_call;
}

bool seccomp_forbids(enum call_set sets)
{
    return (forbidden & sets) == sets;
}

bool seccomp_allows(enum call_set set)
{
    static unsigned examined;
    if (!(examined & set)) {
        long result = count_filters() ? with_traps_caught(child_survives, set) : 1;
        if (result < 0)
            return false;
        examined |= set;
        forbidden |= result ? 0U : set;
    }
    return !seccomp_forbids(set);
}
