/* A process ends with its last own thread. Each case is a forked child that has moved a connection of its own. */
#include <sys/wait.h>
#include <threads.h>

#include "tests/support/tools.h"

enum ending { PTHREAD_EXIT, THRD_EXIT, CANCELLED, SYSCALL_EXIT, RETURN_FROM_FORKING_THREAD, TERMINATED };

static pthread_t main_thread;
static long ending;

static long finish_after_the_main_thread(int fd)
{
    if (ending == CANCELLED)
        EXPECT(pthread_cancel(main_thread), 0);
    EXPECT(pthread_join(main_thread, NULL), 0);
    GIVE(fd, LOAD);
    if (ending == TERMINATED)
        for (OK(kill(getpid(), SIGTERM));;)
            pause();
    return 0;
}

static void be_the_child(void)
{
    static struct task last;
    int fd = open_connection((struct opening){0});
    GIVE(fd, LOAD);
    if (ending == RETURN_FROM_FORKING_THREAD || ending == SYSCALL_EXIT) {
        GIVE(fd, LOAD);
        if (ending == SYSCALL_EXIT)
            syscall(SYS_exit, 0);
        return;
    }
    main_thread = pthread_self();
    start_task(&last, finish_after_the_main_thread, fd);
    while (ending == CANCELLED)
        pause();
    if (ending == THRD_EXIT)
        thrd_exit(0);
    pthread_exit(NULL);
}

static long fork_the_child(int unused)
{
    (void)unused;
    pid_t child = OK(fork());
    if (!child)
        be_the_child();
    return child;
}

BODY(outlive_the_child)
{
    struct task forker;
    int status;
    ending = variant;
    if (ending == RETURN_FROM_FORKING_THREAD)
        start_task(&forker, fork_the_child, -1);
    pid_t child = (pid_t)(ending == RETURN_FROM_FORKING_THREAD ? finish_task(&forker) : fork_the_child(-1));
    AWAIT(waitpid(child, &status, WNOHANG) == child);
    EXPECT(status, ending == TERMINATED ? SIGTERM : 0);
    EXPECT(FAR(take_to_end, 0), 2 * LOAD);
}
ROW(after_pthread_exit, UNCONNECTED | ONE_ROLE | ENDS, outlive_the_child, PTHREAD_EXIT)
ROW(after_thrd_exit, UNCONNECTED | ONE_ROLE | ENDS, outlive_the_child, THRD_EXIT)
ROW(after_a_cancellation, UNCONNECTED | ONE_ROLE | ENDS, outlive_the_child, CANCELLED)
ROW(after_the_exit_system_call, UNCONNECTED | ONE_ROLE | ENDS, outlive_the_child, SYSCALL_EXIT)
ROW(of_a_child_that_a_worker_forked, UNCONNECTED | ONE_ROLE | ENDS, outlive_the_child, RETURN_FROM_FORKING_THREAD)
ROW(can_be_terminated, UNCONNECTED | ONE_ROLE | ENDS, outlive_the_child, TERMINATED)
