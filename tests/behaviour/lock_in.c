/* Daemons that lock themselves in before a connection is busy. Each case plays the server's part in one of them. */
#include <dirent.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/support/tools.h"

enum { NOBODY = 65534, FLAGS = NEEDS_ROOT | ONE_HOST | UNCONNECTED | FAST };

static void enter_an_empty_root(void)
{
    char folder[] = "/tmp/libsdp-root-XXXXXX";
    EXPECT_TRUE(mkdtemp(folder));
    OK(chdir(folder));
    OK(rmdir(folder));
    OK(chroot("."));
}

static void expect_no_open_folder(void)
{
    struct rlimit limit;
    struct stat status;
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    for (long fd = 0; fd < (long)limit.rlim_cur && fd < 40000; fd++)
        EXPECT_TRUE(RAW(SYS_fstat, fd, (long)&status) || !S_ISDIR(status.st_mode));
}

static void forbid_threads(void)
{
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){0, 0}));
}

/* As HAProxy does; but it says no_new_privs first, on one thread at least. With `variant` the listener is inherited. */
BODY(lock_in)
{
    OK(variant ? RAW(SYS_socket, AF_INET, SOCK_STREAM) : socket(AF_INET, SOCK_STREAM, 0));
    enter_an_empty_root();
    OK(setgid(NOBODY));
    OK(setuid(NOBODY));
    forbid_threads();
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    for (int i = 0; i < 3; i++)
        open_connection((struct opening){0});
    expect_no_open_folder();
}
ROW(with_its_own_listener, FLAGS, lock_in, false)
ROW(with_an_inherited_listener, FLAGS, lock_in, true)

/* As rsyncd does. */
CASE(after_accepting_as_root, FLAGS)
{
    fd = open_connection((struct opening){.cold = true});
    enter_an_empty_root();
    OK(setuid(NOBODY));
    warm_up(fd);
    expect_no_open_folder();
}

CASE(failed_setuid_leaves_each_socket_its_owner, NEEDS_ROOT | ONE_HOST | UNCONNECTED | ENDS)
{
    static const uid_t owners[] = {0, 1, NOBODY};
    int sockets[COUNT_OF(owners)];
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {0};
    struct stat status;
    for (size_t i = 0; i < COUNT_OF(owners); i++)
        OK(fchown(sockets[i] = open_connection((struct opening){.cold = true}), owners[i], (gid_t)-1));
    OK(syscall(SYS_capget, &header, sets));
    sets[0].effective &= ~(1U << CAP_SETUID);
    OK(syscall(SYS_capset, &header, sets));
    EXPECT_ERROR(setuid(NOBODY), EPERM);
    for (size_t i = 0; i < COUNT_OF(owners); i++) {
        OK(fstat(sockets[i], &status));
        EXPECT(status.st_uid, owners[i]);
    }
}

CASE(the_old_thread_gives_up_what_the_program_does, FLAGS)
{
    char line[256];
    open_connection((struct opening){0});
    OK(setuid(NOBODY));
    forbid_threads();
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    DIR *threads = opendir("/proc/self/task");
    EXPECT_TRUE(threads);
    for (struct dirent *entry; (entry = readdir(threads));) {
        snprintf(line, sizeof line, "/proc/self/task/%.20s/status", entry->d_name);
        FILE *status = fopen(line, "r");
        while (status && fgets(line, sizeof line, status))
            EXPECT_TRUE(strcmp(line, "NoNewPrivs:\t0\n") != 0);
    }
}

CASE(without_a_tcp_socket_it_gets_nothing, NEEDS_ROOT | ONE_HOST | ONE_ROLE | UNCONNECTED)
{
    pid_t child = OK(fork());
    if (!child) {
        for (fd = 0; fd < 100; fd++)
            RAW(SYS_close, fd);
        int before = count_entries("/proc/self/fd");
        OK(chroot("/"));
        forbid_threads();
        EXPECT(count_entries("/proc/self/fd"), before);
        EXPECT(count_entries("/proc/self/task"), 1);
        _exit(0);
    }
    expect_success(child);
}
