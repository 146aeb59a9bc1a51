/* poll over so many moved sockets that the library skips the idle ones. Kernel TCP passes these too. */
#include "tests/support/tools.h"

enum { COUNT = 80 };

static struct pollfd all[COUNT];

static void expect_only(int place, int events, int timeout)
{
    EXPECT(poll(all, COUNT, timeout), place >= 0);
    for (int i = 0; i < COUNT; i++)
        EXPECT(all[i].revents, i == place ? events : 0);
}

static int choose(void)
{
    use_connection((int)random_below(COUNT));
    return side->current;
}

static void open_all(void)
{
    for (int i = 0; i < COUNT; i++)
        all[i] = (struct pollfd){open_connection((struct opening){0}), POLLIN, 0};
    for (int round = 0; round < 3; round++)
        expect_only(-1, 0, 1);
}

static void exchange_on_some(int rounds)
{
    while (rounds--) {
        int place = choose(), way = (int)random_below(3);
        if (way == 0) {
            FAR_START(give_soon, 1);
            expect_only(place, POLLIN, patience_ms());
            FAR_FINISH();
        } else if (way == 1) {
            FAR(give, 1);
        } else {
            all[place].events = POLLIN | POLLOUT;
            expect_only(place, POLLOUT, 0);
            all[place].events = POLLIN;
            FAR(give, 1);
        }
        for (int again = 0; again < 2; again++)
            expect_only(place, POLLIN, 0);
        TAKE(all[place].fd, 1);
        expect_only(-1, 0, 0);
    }
}

CASE(each_arrival_shows_at_once, UNCONNECTED | ONE_ROLE | FAST)
{
    open_all();
    exchange_on_some(job.rounds < 200 ? 200 : (int)job.rounds);
}

/* An epoll set has the peer's only doorbell, and without one no socket can be skipped. */
CASE(a_poll_that_never_sleeps_gets_a_doorbell, UNCONNECTED | ONE_ROLE | FAST)
{
    enum { SET_ALARM_AND_DOORBELL = 3 };
    for (int i = 0; i < COUNT; i++)
        all[i] = (struct pollfd){open_connection((struct opening){0}), POLLIN, 0};
    EXPECT(epoll_events(epoll_with(all[0].fd, EPOLLIN), all[0].fd, 1), 0);
    int wanted = count_entries("/proc/self/fd") + (job.path == PATH_TCP ? 0 : SET_ALARM_AND_DOORBELL);
    AWAIT(!poll(all, COUNT, 0) && count_entries("/proc/self/fd") >= wanted);
}

CASE(ends_and_returns_show, UNCONNECTED | ONE_ROLE | ENDS)
{
    open_all();
    use_connection(1);
    FAR(give_by_stdio, 1);
    expect_only(1, POLLIN, patience_ms());
    TAKE(all[1].fd, 1);
    use_connection(2);
    FAR(close, 0);
    expect_only(2, POLLIN, 0);
    all[2].fd = -1;
    OK(shutdown(all[3].fd, SHUT_RD));
    expect_only(3, POLLIN, 0);
    all[3].fd = -1;
    OK(close(all[4].fd));
    expect_only(4, POLLNVAL, 0);
    EXPECT(open("/dev/zero", O_RDONLY), all[4].fd);
    expect_only(4, POLLIN, 0);
    all[4].fd = -1;
    FAR(die, 0);
    AWAIT(poll(all, COUNT, patience_ms()) == COUNT - 3);
}

static long poll_for_ever(int unused)
{
    struct pollfd own[COUNT];
    memcpy(own, all, sizeof own);
    return unused + poll(own, COUNT, -1);
}

CASE(threads_signals_and_children, UNCONNECTED | ONE_ROLE | OPEN)
{
    struct task first, second;
    sigset_t none;
    open_all();
    start_blocked_task(&first, poll_for_ever, 0);
    start_blocked_task(&second, poll_for_ever, 0);
    int place = choose();
    FAR(give, 1);
    EXPECT(finish_task(&first), 1);
    EXPECT(finish_task(&second), 1);
    TAKE(all[place].fd, 1);

    start_blocked_task(&first, poll_for_ever, 0);
    cancel_task(&first);
    catch_signal(SIGUSR1, count_signal, 0);
    block_signal(SIGUSR1);
    OK(raise(SIGUSR1));
    sigemptyset(&none);
    EXPECT_ERROR(ppoll(all, COUNT, NULL, &none), EINTR);
    EXPECT(signals_caught, 1);
    exchange_on_some(20);

    place = choose();
    FAR(give, 1);
    pid_t child = OK(fork());
    if (!child) {
        expect_only(place, POLLIN, patience_ms());
        _exit(0);
    }
    expect_success(child);
    TAKE(all[place].fd, 1);
}
