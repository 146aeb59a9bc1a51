/* A program that has room for exactly one more process. */
#include <spawn.h>
#include <sys/resource.h>

#include "tests/support/tools.h"

/* The limit counts all of a user's processes, so each run is a user of its own. */
enum { FIRST_UNUSED_USER = 1 << 24 };

BODY(start_the_last_process)
{
    pid_t child;
    OK(fcntl(fd, F_SETFD, FD_CLOEXEC));
    LOAD_BOTH_WAYS(fd);
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){2, 2}));
    OK(setuid(FIRST_UNUSED_USER + (uid_t)getpid()));
    if (variant)
        EXPECT(posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, (char *[]){NULL}), 0);
    else if (!(child = OK(fork())))
        _exit(0);
    expect_success(child);
    UNLOAD_BOTH_WAYS(fd);
}
ROW(fork, NEEDS_ROOT | ONE_ROLE | OPEN, start_the_last_process, false)
ROW(posix_spawn, NEEDS_ROOT | ONE_ROLE | OPEN, start_the_last_process, true)
