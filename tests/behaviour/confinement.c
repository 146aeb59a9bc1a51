/* Programs that give up rights, and programs that start without them. */
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/support/tools.h"

enum { NOBODY = 65534 };
/* Newer than Linux 4.18. All later calls have higher numbers, the same on every architecture. */
enum { FIRST_NEW_SYSCALL = 424, CALL_CLONE3 = 435, OPTION_BUF_LOCK = 72 };
enum { NAMESPACE_FLAGS = CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET };

#define LOAD_FIELD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define VERDICT(verdict) BPF_STMT(BPF_RET | BPF_K, verdict)
#define IF_EQUAL(value, verdict) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), VERDICT(verdict)
#define ALLOW(name) IF_EQUAL(SYS_##name, SECCOMP_RET_ALLOW)
#define KILL(name) IF_EQUAL(SYS_##name, SECCOMP_RET_KILL_PROCESS)
#define REFUSE_IF(name, argument, value, error)                                                        \
    LOAD_FIELD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 3), LOAD_FIELD(args[argument]), \
        IF_EQUAL(value, SECCOMP_RET_ERRNO | (error))
#define PROGRAM(filter) (&(struct sock_fprog){COUNT_OF(filter), filter})

/* About what OpenSSH's sandbox allows. */
BODY(enter_a_sandbox)
{
    struct sock_filter filter[] = {LOAD_FIELD(nr),    ALLOW(read),           ALLOW(write),
                                   ALLOW(sendto),     ALLOW(recvfrom),       ALLOW(close),
                                   ALLOW(exit_group), ALLOW(futex),          ALLOW(mmap),
                                   ALLOW(munmap),     ALLOW(madvise),        ALLOW(brk),
                                   ALLOW(getpid),     ALLOW(gettid),         ALLOW(clock_gettime),
                                   ALLOW(nanosleep),  ALLOW(rt_sigprocmask), VERDICT(SECCOMP_RET_KILL_PROCESS)};
    LOAD_BOTH_WAYS(fd);
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    if (variant)
        OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, PROGRAM(filter)));
    else
        OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, PROGRAM(filter)));
    UNLOAD_BOTH_WAYS(fd);
    for (int i = 0; i < 50; i++)
        prove_open(fd);
    GIVE(fd, 10);
    OK(close(fd));
    EXPECT(FAR(take_to_end, 0), 10);
}
ROW(seccomp_by_prctl, ENDS, enter_a_sandbox, false)
ROW(seccomp_by_syscall, ENDS, enter_a_sandbox, true)

/* Unseen by the library, like a filter that was there before exec. */
static void inherit_filter(struct sock_fprog *program)
{
    OK(RAW(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1));
    OK(RAW(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, (long)program));
}

CASE(moves_in_a_service_unit, UNCONNECTED | FAST)
{
    struct sock_filter filter[] = {LOAD_FIELD(nr),
                                   KILL(mbind),
                                   KILL(set_mempolicy),
                                   KILL(migrate_pages),
                                   KILL(move_pages),
                                   KILL(sched_setaffinity),
                                   KILL(sched_setscheduler),
                                   KILL(sched_setattr),
                                   KILL(sched_setparam),
                                   KILL(setpriority),
                                   KILL(setrlimit),
                                   KILL(ioprio_set),
                                   KILL(bpf),
                                   KILL(perf_event_open),
                                   KILL(ptrace),
                                   KILL(capset),
                                   KILL(fchown),
                                   VERDICT(SECCOMP_RET_ALLOW)};
    inherit_filter(PROGRAM(filter));
    open_connection((struct opening){0});
}

static void expect_working_connection(void)
{
    int fd = open_connection((struct opening){.cold = true});
    for (int i = 0; i < 50; i++) {
        prove_open(fd);
        sleep_us(100);
    }
}

/* Docker's default profile, as far as it differs for our calls: it refuses namespaces, and all that is new. */
CASE(moves_in_a_container, UNCONNECTED | FAST)
{
    struct sock_filter filter[] = {LOAD_FIELD(nr),
                                   IF_EQUAL(SYS_unshare, SECCOMP_RET_ERRNO | EPERM),
                                   IF_EQUAL(SYS_keyctl, SECCOMP_RET_ERRNO | EPERM),
                                   BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, FIRST_NEW_SYSCALL, 0, 1),
                                   VERDICT(SECCOMP_RET_ERRNO | ENOSYS),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
                                   LOAD_FIELD(args[0]),
                                   BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, NAMESPACE_FLAGS, 0, 1),
                                   VERDICT(SECCOMP_RET_ERRNO | EPERM),
                                   VERDICT(SECCOMP_RET_ALLOW)};
    inherit_filter(PROGRAM(filter));
    open_connection((struct opening){0});
}

enum { EPOLL_PWAIT2_CALL = 441 };

static void forbid(long call, uint32_t verdict)
{
    struct sock_filter filter[] = {LOAD_FIELD(nr), IF_EQUAL((uint32_t)call, verdict), VERDICT(SECCOMP_RET_ALLOW)};
    inherit_filter(PROGRAM(filter));
}

CASE(shm_moves_without_the_calls_of_verbs, ONE_HOST | UNCONNECTED | FAST)
{
    forbid(SYS_inotify_init1, SECCOMP_RET_KILL_PROCESS);
    open_connection((struct opening){0});
}

CASE(epoll_sleeps_without_epoll_pwait2, ONE_HOST | UNCONNECTED | FAST)
{
    forbid(EPOLL_PWAIT2_CALL, SECCOMP_RET_KILL_PROCESS);
    fd = open_connection((struct opening){0});
    int set = epoll_with(fd, EPOLLIN);
    FAR_START(give_soon, 1);
    EXPECT(epoll_events(set, fd, -1), EPOLLIN);
    FAR_FINISH();
    TAKE(fd, 1);
}

/* Nothing shows of how the library found out: no signal, no child, no handler, no core file. */
static void expect_no_harm_from(long call, uint32_t verdict)
{
    char folder[] = "/tmp/libsdp-core-XXXXXX";
    struct rlimit core;
    struct sigaction action;
    EXPECT_TRUE(mkdtemp(folder));
    OK(chdir(folder));
    OK(getrlimit(RLIMIT_CORE, &core));
    OK(setrlimit(RLIMIT_CORE, &(struct rlimit){core.rlim_max, core.rlim_max}));
    catch_signal(SIGCHLD, count_signal, 0);
    forbid(call, verdict);
    expect_working_connection();
    EXPECT(signals_caught, 0);
    EXPECT_ERROR(waitpid(-1, NULL, WNOHANG | __WALL), ECHILD);
    OK(sigaction(SIGSYS, NULL, &action));
    EXPECT_TRUE(action.sa_handler == SIG_DFL);
    OK(rmdir(folder));
}

BODY(killed_for)
{
    expect_no_harm_from(variant, SECCOMP_RET_KILL_PROCESS);
}
#define KILLED_FOR(call) ROW(filter_kills_for_##call, ONE_ROLE | UNCONNECTED | OPEN, killed_for, SYS_##call)
KILLED_FOR(memfd_create)
KILLED_FOR(eventfd2)
KILLED_FOR(socketpair)
KILLED_FOR(sendmsg)
KILLED_FOR(prctl)
KILLED_FOR(madvise)
ROW(filter_kills_for_clone3, ONE_ROLE | UNCONNECTED | OPEN, killed_for, CALL_CLONE3)

BODY(trapped_for)
{
    expect_no_harm_from(variant, SECCOMP_RET_TRAP);
}
ROW(filter_traps_memfd_create, ONE_ROLE | UNCONNECTED | OPEN, trapped_for, SYS_memfd_create)
ROW(filter_traps_clone, ONE_ROLE | UNCONNECTED | OPEN, trapped_for, SYS_clone)

CASE(filter_refuses_epoll_pwait, ONE_ROLE | UNCONNECTED | OPEN)
{
    expect_no_harm_from(SYS_epoll_pwait, SECCOMP_RET_ERRNO | EPERM);
}

CASE(works_without_netlink, UNCONNECTED | OPEN)
{
    struct sock_filter filter[] = {REFUSE_IF(socket, 0, AF_NETLINK, EAFNOSUPPORT), VERDICT(SECCOMP_RET_ALLOW)};
    inherit_filter(PROGRAM(filter));
    expect_working_connection();
}

CASE(works_without_threads, UNCONNECTED | OPEN)
{
    struct sock_filter filter[] = {LOAD_FIELD(nr), IF_EQUAL(SYS_clone, SECCOMP_RET_ERRNO | EAGAIN),
                                   BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, FIRST_NEW_SYSCALL, 0, 1),
                                   VERDICT(SECCOMP_RET_ERRNO | ENOSYS), VERDICT(SECCOMP_RET_ALLOW)};
    inherit_filter(PROGRAM(filter));
    expect_working_connection();
}

CASE(works_without_memory_to_lock_or_files_to_size, UNCONNECTED | OPEN)
{
    OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
    OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}));
    expect_working_connection();
}

/* As vsftpd's and OpenSSH's unprivileged halves do. The kernel then refuses every poll. */
BODY(forbid_new_descriptors)
{
    fd = open_connection((struct opening){.cold = variant});
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}));
    FAR_START(give_soon, 1);
    RECEIVES(receive_byte(fd), 1);
    FAR_FINISH();
}
ROW(descriptor_limit_of_zero, UNCONNECTED | OPEN, forbid_new_descriptors, false)
ROW(descriptor_limit_of_zero_before_a_move, UNCONNECTED | OPEN, forbid_new_descriptors, true)

CASE(fork_with_no_descriptor_left, OPEN)
{
    LOAD_BOTH_WAYS(fd);
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
    while (dup(CONTROL_FD) >= 0)
        continue;
    pid_t child = OK(fork());
    if (!child) {
        UNLOAD_BOTH_WAYS(fd);
        _exit(0);
    }
    expect_success(child);
}

CASE(moves_and_returns_without_new_calls, UNCONNECTED | ENDS)
{
    struct sock_filter filter[] = {LOAD_FIELD(nr),
                                   BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, FIRST_NEW_SYSCALL, 0, 1),
                                   VERDICT(SECCOMP_RET_ERRNO | ENOSYS),
                                   REFUSE_IF(setsockopt, 2, OPTION_BUF_LOCK, ENOPROTOOPT),
                                   REFUSE_IF(getsockopt, 2, OPTION_BUF_LOCK, ENOPROTOOPT),
                                   VERDICT(SECCOMP_RET_ALLOW)};
    inherit_filter(PROGRAM(filter));
    fd = open_connection((struct opening){0});
    FAR_START(give_soon, 1);
    EXPECT(epoll_events(epoll_with(fd, EPOLLIN), fd, patience_ms()), EPOLLIN);
    FAR_FINISH();
    TAKE(fd, 1);
    long count = fill(fd);
    OK(close(fd));
    EXPECT(FAR(take_to_end, 0), count);
}

/* CLONE_THREAD asks for no right, and fails unless the process has just one thread. */
BODY(unshare_from)
{
    LOAD_BOTH_WAYS(fd);
    OK(unshare((int)variant));
    UNLOAD_BOTH_WAYS(fd);
}
ROW(unshare_needs_a_single_thread, OPEN, unshare_from, CLONE_THREAD)
ROW(unshare_the_network, NEEDS_ROOT | OPEN, unshare_from, CLONE_NEWNET)

CASE(setns_needs_a_single_thread, NEEDS_ROOT | OPEN)
{
    LOAD_BOTH_WAYS(fd);
    OK(setns(OK(open("/proc/self/ns/mnt", O_RDONLY)), CLONE_NEWNS));
    UNLOAD_BOTH_WAYS(fd);
}

static void drop_root(void)
{
    OK(setgroups(0, NULL));
    OK(setgid(NOBODY));
    OK(setuid(NOBODY));
}

CASE(dropping_root, NEEDS_ROOT | ENDS)
{
    LOAD_BOTH_WAYS(fd);
    drop_root();
    UNLOAD_BOTH_WAYS(fd);
    long count = fill(fd);
    OK(close(fd));
    EXPECT(FAR(take_to_end, 0), count);
}

CASE(moves_between_users, NEEDS_ROOT | ONE_HOST | UNCONNECTED | FAST)
{
    drop_root();
    open_connection((struct opening){0});
}

CASE(chroot_into_nothing, NEEDS_ROOT | OPEN)
{
    char folder[] = "/tmp/libsdp-root-XXXXXX";
    EXPECT_TRUE(mkdtemp(folder));
    OK(chdir(folder));
    OK(rmdir(folder));
    LOAD_BOTH_WAYS(fd);
    OK(chroot("."));
    UNLOAD_BOTH_WAYS(fd);
    expect_working_connection();
    use_connection(0);
}
