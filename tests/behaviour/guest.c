/* Promise 5, for a process that has moved connections. */
#include <sys/resource.h>
#include <time.h>

#include "tests/support/tools.h"

/* The library's clocks stop within a second of the last byte; the rest is for a slow machine. */
enum { SETTLING_US = 2000000 };

static long wait_on_set(int set)
{
    struct epoll_event event;
    return epoll_wait(set, &event, 1, -1);
}

/* The other threads sleep through `rounds` milliseconds. One switch is this sleep's own. So is this thread's CPU time,
 * which in a guest includes any time that the host takes from it. */
static void expect_sound_sleep(void)
{
    struct rusage before, after;
    OK(getrusage(RUSAGE_SELF, &before));
    long own_before = cpu_us_of(CLOCK_THREAD_CPUTIME_ID), all_before = cpu_us_of(CLOCK_PROCESS_CPUTIME_ID);
    sleep_us(job.rounds * 1000);
    long all_us = cpu_us_of(CLOCK_PROCESS_CPUTIME_ID) - all_before;
    long own_us = cpu_us_of(CLOCK_THREAD_CPUTIME_ID) - own_before;
    OK(getrusage(RUSAGE_SELF, &after));
    EXPECT_RANGE(after.ru_nvcsw - before.ru_nvcsw, 0, 1);
    EXPECT_RANGE(all_us - own_us, -own_us, job.rounds * 1000 / 20);
}

CASE(idle_connections_cost_no_cpu, UNCONNECTED | FAST)
{
    struct task reader, waiter;
    int set = OK(epoll_create1(0));
    for (int i = 0; i < 4; i++)
        OK(epoll_change(set, EPOLL_CTL_ADD, open_connection((struct opening){0}), EPOLLIN));
    start_blocked_task(&waiter, wait_on_set, set);
    start_blocked_task(&reader, receive_byte, open_connection((struct opening){0}));
    sleep_us(SETTLING_US);
    expect_sound_sleep();
    FAR(give, 1);
    RECEIVES(finish_task(&reader), 1);
    cancel_task(&waiter);
}

CASE(one_service_thread_at_most, FAST)
{
    open_connection((struct opening){0});
    EXPECT_RANGE(count_entries("/proc/self/task"), 1, 2);
}

CASE(nothing_is_written_to_stdout, UNCONNECTED | ENDS)
{
    int ends[2];
    OK(pipe(ends));
    OK(dup2(ends[1], STDOUT_FILENO));
    fd = open_connection((struct opening){0});
    FAR(die, 0);
    take_rest(fd);
    OK(close(fd));
    EXPECT(fflush(stdout), 0);
    EXPECT(unread_bytes(ends[0]), 0);
}

/* As Redis, PostgreSQL and nginx do. It shows most under a rule that names this program. */
CASE(title_and_environment_may_be_overwritten, UNCONNECTED | FAST)
{
    memset(program_invocation_name, 'x', strlen(program_invocation_name));
    for (char **entry = environ; *entry; entry++)
        memset(*entry, 'x', strlen(*entry));
    OK(clearenv());
    open_connection((struct opening){0});
}

/* The library looks through the descriptors in slices, and the move waits for the last. */
CASE(moves_among_many_descriptors, UNCONNECTED | FAST)
{
    for (int i = 0; i < 400; i++)
        OK(dup(CONTROL_FD));
    open_connection((struct opening){0});
}
