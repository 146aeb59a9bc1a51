/* Every way to give up a privilege, on a moved connection: no thread of the process may keep it. */
#include <dirent.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "tests/support/tools.h"

enum { NOBODY = 65534, STATUS_SIZE = 4 * KIB };
enum { LANDLOCK_CREATE = 444, LANDLOCK_RESTRICT = 446, LANDLOCK_MAKE_FOLDER = 1 << 7 };

int capset(cap_user_header_t header, const struct __user_cap_data_struct *sets);

#define CAPABILITY_HEADER (&(struct __user_cap_header_struct){.version = _LINUX_CAPABILITY_VERSION_3})
#define ONLY(bits) ((struct __user_cap_data_struct[2]){{bits, bits, bits}})

static void read_privileges(long thread, char text[STATUS_SIZE])
{
    static const char *const labels[] = {"Uid:", "Gid:", "Groups:", "Cap", "NoNewPrivs:", "Seccomp"};
    char line[512];
    snprintf(line, sizeof line, "/proc/self/task/%ld/status", thread);
    FILE *file = fopen(line, "r");
    EXPECT_TRUE(file);
    for (char *end = text; fgets(line, sizeof line, file);)
        for (size_t i = 0; i < COUNT_OF(labels); i++)
            if (!strncmp(line, labels[i], strlen(labels[i])))
                end = stpcpy(end, line);
    OK(fclose(file));
}

/* Returns the sum of the other threads' ids, which tells whether they are the same ones. */
static long expect_threads_alike(void)
{
    char ours[STATUS_SIZE] = "", theirs[STATUS_SIZE] = "";
    long self = RAW(SYS_gettid, 0), sum = 0;
    read_privileges(self, ours);
    DIR *threads = opendir("/proc/self/task");
    EXPECT_TRUE(threads);
    for (struct dirent *entry; (entry = readdir(threads));) {
        long thread = strtol(entry->d_name, NULL, 10);
        if (!thread || thread == self)
            continue;
        read_privileges(thread, theirs);
        if (strcmp(ours, theirs) != 0)
            fail("this thread has\n%sbut another has\n%s", ours, theirs);
        sum += thread;
    }
    OK(closedir(threads));
    return sum;
}

#define ALIKE_AFTER(call) (OK(call), expect_threads_alike())

/* Soft-RoCE posts through a descriptor that the kernel refuses under other credentials, so there it returns to TCP. */
static void prove_path_if_kept(int fd)
{
    if (job.path != PATH_VERBS)
        prove_still_on_path(fd);
}

/* The close needs the service thread, with all that the one before it was watching. */
static void expect_still_served(int fd)
{
    UNLOAD_BOTH_WAYS(fd);
    prove_path_if_kept(fd);
    GIVE(fd, LOAD);
    OK(close(fd));
    EXPECT(FAR(take_to_end, 0), LOAD);
}

#define WAY(name, ...)                       \
    CASE(name, NEEDS_ROOT | ONE_ROLE | ENDS) \
    {                                        \
        LOAD_BOTH_WAYS(fd);                  \
        __VA_ARGS__;                         \
        expect_still_served(fd);             \
    }

#define BOTH_WAYS(call, ...)                  \
    WAY(call, ALIKE_AFTER(call(__VA_ARGS__))) \
    WAY(call##_by_syscall, ALIKE_AFTER(syscall(SYS_##call, __VA_ARGS__)))

BOTH_WAYS(setuid, NOBODY)
BOTH_WAYS(setgid, NOBODY)
BOTH_WAYS(setreuid, NOBODY, NOBODY)
BOTH_WAYS(setregid, NOBODY, NOBODY)
BOTH_WAYS(setresuid, NOBODY, NOBODY, NOBODY)
BOTH_WAYS(setresgid, NOBODY, NOBODY, NOBODY)
BOTH_WAYS(setfsuid, NOBODY)
BOTH_WAYS(setfsgid, NOBODY)
BOTH_WAYS(setgroups, 1, &(gid_t){NOBODY})
BOTH_WAYS(capset, CAPABILITY_HEADER, ONLY(0))
BOTH_WAYS(prctl, PR_CAPBSET_DROP, CAP_NET_RAW, 0, 0, 0)
WAY(no_new_privileges, ALIKE_AFTER(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))

WAY(ambient_capabilities, {
    ALIKE_AFTER(capset(CAPABILITY_HEADER, ONLY(1 << CAP_KILL)));
    ALIKE_AFTER(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL, 0, 0));
    ALIKE_AFTER(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0));
})

/* The bits show only in what a change of user leaves. */
WAY(secure_bits, {
    OK(prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0, 0, 0));
    ALIKE_AFTER(setuid(NOBODY));
})

/* As nginx and chrony do. */
WAY(keeping_one_capability, {
    OK(prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0));
    ALIKE_AFTER(setresuid(NOBODY, NOBODY, NOBODY));
    ALIKE_AFTER(capset(CAPABILITY_HEADER, ONLY(1 << CAP_SETGID)));
    ALIKE_AFTER(setresgid(NOBODY, NOBODY, NOBODY));
})

/* As sshd does. */
WAY(for_a_while_and_then_for_good, {
    ALIKE_AFTER(initgroups("nobody", NOBODY));
    ALIKE_AFTER(setegid(NOBODY));
    ALIKE_AFTER(seteuid(NOBODY));
    ALIKE_AFTER(seteuid(0));
    ALIKE_AFTER(setresuid(NOBODY, NOBODY, NOBODY));
    EXPECT_ERROR(setuid(0), EPERM);
})

static long drop_capabilities(int unused)
{
    (void)unused;
    return capset(CAPABILITY_HEADER, ONLY(0));
}

WAY(after_a_weaker_thread_has_ended, {
    struct task weaker;
    start_task(&weaker, drop_capabilities, -1);
    OK(finish_task(&weaker));
    OK(setuid(NOBODY));
})

static long keep_changing(int unused)
{
    (void)unused;
    for (int i = 0; i < 100; i++)
        OK(prctl(PR_SET_KEEPCAPS, i & 1, 0, 0, 0));
    return 0;
}

CASE(changes_on_several_threads_amid_traffic, OPEN)
{
    struct task tasks[3];
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        start_task(&tasks[i], keep_changing, -1);
    for (int i = 0; i < 100; i++)
        prove_open(fd);
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        finish_task(&tasks[i]);
    AWAIT(count_entries("/proc/self/task") <= 2);
    prove_path_if_kept(fd);
}

/* A thread's Landlock domain does not show, but a new thread has its maker's. */
CASE(landlock, ONE_ROLE | OPEN)
{
    long others = ALIKE_AFTER(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    long rules = syscall(LANDLOCK_CREATE, &(uint64_t){LANDLOCK_MAKE_FOLDER}, sizeof(uint64_t), 0);
    if (rules < 0)
        EXPECT_TRUE(errno == ENOSYS || errno == EOPNOTSUPP);
    else
        EXPECT_TRUE(ALIKE_AFTER(syscall(LANDLOCK_RESTRICT, rules, 0)) != others || !others);
    prove_path_if_kept(fd);
}

static void drop_in_handler(int signal)
{
    OK(signal == SIGUSR1 ? drop_capabilities(-1) : setuid(NOBODY));
}

BODY(drop_by_signal)
{
    LOAD_BOTH_WAYS(fd);
    catch_signal((int)variant, drop_in_handler, 0);
    ALIKE_AFTER(raise((int)variant));
    UNLOAD_BOTH_WAYS(fd);
    if (variant == SIGUSR1 && job.path != PATH_VERBS)
        warm_up(fd);
    expect_threads_alike();
    prove_path_if_kept(fd);
}
ROW(capset_in_a_signal_handler, NEEDS_ROOT | ONE_ROLE | OPEN, drop_by_signal, SIGUSR1)
ROW(setuid_in_a_signal_handler, NEEDS_ROOT | ONE_ROLE | OPEN, drop_by_signal, SIGUSR2)

CASE(a_vfork_child_drops_only_its_own, NEEDS_ROOT | ONE_ROLE | FAST)
{
    long others = expect_threads_alike();
    pid_t child = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork)
    if (!child)
        _exit(syscall(SYS_setuid, NOBODY) || drop_capabilities(-1)); // NOLINT(clang-analyzer-unix.Vfork)
    expect_success(child);
    EXPECT(expect_threads_alike(), others);
}

CASE(when_no_new_thread_is_allowed, NEEDS_ROOT | ONE_ROLE | OPEN)
{
    LOAD_BOTH_WAYS(fd);
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}));
    ALIKE_AFTER(syscall(SYS_setuid, NOBODY));
    UNLOAD_BOTH_WAYS(fd);
}

CASE(before_any_connection_starts_no_thread, NEEDS_ROOT | ONE_ROLE | UNCONNECTED | FAST)
{
    EXPECT(ALIKE_AFTER(setgid(NOBODY)), 0);
    EXPECT(ALIKE_AFTER(drop_capabilities(-1)), 0);
    open_connection((struct opening){0});
    expect_threads_alike();
}
