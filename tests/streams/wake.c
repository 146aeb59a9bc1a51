/* `rounds` ping-pongs whose answers come about when the other end gives up spinning. No wait has a timeout,
 * so a lost wake-up is a stall. */
#include <sched.h>
#include <sys/wait.h>

#include "tests/support/tools.h"

/* On shm the first two sleep on a futex, and POLL_TWO on a doorbell. In a set that a fork has shared, that is
 * level-triggered. */
enum style { BLOCKING, POLL, POLL_TWO, EPOLL_LEVEL, EPOLL_EDGE, EPOLL_SHARED, DISTURBED = 8 };
enum { TURNS_A_CANCELLATION = 1 << 10, TURNS_A_FORK = 1 << 14, SIGNAL_US = 500 };

static long style;
static int set = -1, idle_pipe[2];

static void dawdle(void)
{
    if (random_below(4) != 0)
        return;
    for (long end = now_us() + random_below(8); now_us() < end;)
        continue;
}

static long await_byte(int fd)
{
    struct pollfd entries[] = {{fd, POLLIN, 0}, {idle_pipe[0], POLLIN, 0}};
    if (style == BLOCKING)
        return recv(fd, &(char){0}, 1, MSG_PEEK);
    if (style < EPOLL_LEVEL)
        return poll(entries, style == POLL ? 1 : 2, -1);
    return epoll_wait(set, &(struct epoll_event){0}, 1, -1);
}

static void fork_and_reap(void)
{
    pid_t child = fork();
    if (!child)
        _exit(0);
    while (waitpid(child, NULL, 0) != child)
        EXPECT(errno, EINTR);
}

static void renew_set(int fd)
{
    if (set >= 0)
        OK(close(set));
    set = style < EPOLL_LEVEL ? -1 : epoll_with(fd, style == EPOLL_EDGE ? EPOLLIN | EPOLLET : EPOLLIN);
    if (style == EPOLL_SHARED)
        fork_and_reap();
}

static long await_for_ever(int fd)
{
    for (;;) {
        await_byte(fd);
        pthread_testcancel();
    }
    return 0;
}

/* The other end's answer is on its way meanwhile. */
static void disturb(int fd, long turn)
{
    if (turn % TURNS_A_FORK == TURNS_A_FORK - 1) {
        fork_and_reap();
        renew_set(fd);
    } else if (turn % TURNS_A_CANCELLATION == 1) {
        struct task task;
        start_task(&task, await_for_ever, fd);
        for (long end = now_us() + random_below(100); now_us() < end;)
            sched_yield();
        cancel_task(&task);
        if (style == EPOLL_EDGE) /* that thread may have had the edge */
            OK(epoll_change(set, EPOLL_CTL_MOD, fd, EPOLLIN | EPOLLET));
    }
}

static long take_turn(int fd)
{
    long result = style == BLOCKING ? 1 : await_byte(fd);
    return result == 1 ? recv(fd, inbox, 2, style == BLOCKING ? 0 : MSG_DONTWAIT) : result;
}

static long play(int fd, long variant)
{
    timer_t timer = NULL;
    style = variant & ~DISTURBED;
    OK(pipe(idle_pipe));
    renew_set(fd);
    if (variant & DISTURBED) {
        catch_signal(SIGALRM, count_signal, 0);
        timer = signal_every(SIGALRM, SIGNAL_US);
    }
    for (long turn = !side->is_near, end = turn + 2 * job.rounds, result; turn < end; turn++) {
        dawdle();
        if (turn % 2 == 0) {
            SENDS(write(fd, outgoing(1), 1), 1);
            continue;
        }
        if (variant & DISTURBED)
            disturb(fd, turn);
        while ((result = take_turn(fd)) < 0 && errno == EINTR && variant & DISTURBED)
            continue;
        RECEIVES(result, 1);
    }
    if (variant & DISTURBED)
        OK(timer_delete(timer));
    return 0;
}

FAR_STEP(play)
{
    return play(fd, argument);
}

BODY(ping_pong)
{
    FAR_START(play, variant);
    play(fd, variant);
    FAR_FINISH();
}
ROW(blocking, ONE_ROLE | FAST, ping_pong, BLOCKING)
ROW(poll, ONE_ROLE | FAST, ping_pong, POLL)
ROW(epoll_level, ONE_ROLE | FAST, ping_pong, EPOLL_LEVEL)
ROW(epoll_edge, ONE_ROLE | FAST, ping_pong, EPOLL_EDGE)
ROW(disturbed_blocking, ONE_HOST | ONE_ROLE | FAST, ping_pong, DISTURBED | BLOCKING)
ROW(disturbed_poll, ONE_HOST | ONE_ROLE | FAST, ping_pong, DISTURBED | POLL)
ROW(disturbed_poll_of_two, ONE_HOST | ONE_ROLE | FAST, ping_pong, DISTURBED | POLL_TWO)
ROW(disturbed_epoll_level, ONE_HOST | ONE_ROLE | FAST, ping_pong, DISTURBED | EPOLL_LEVEL)
ROW(disturbed_epoll_edge, ONE_HOST | ONE_ROLE | FAST, ping_pong, DISTURBED | EPOLL_EDGE)
ROW(disturbed_epoll_shared, ONE_HOST | ONE_ROLE | FAST, ping_pong, DISTURBED | EPOLL_SHARED)

/* The set is empty at the fork, but has had a doorbell. The child makes no use of the events. */
CASE(child_waits_on_the_same_set, ONE_HOST | ONE_ROLE | FAST)
{
    style = EPOLL_LEVEL;
    renew_set(fd);
    EXPECT(epoll_events(set, fd, 1), 0);
    OK(epoll_change(set, EPOLL_CTL_DEL, fd, 0));
    pid_t child = fork();
    if (!child) {
        while (await_byte(fd) >= 0)
            usleep(100);
        _exit(1);
    }
    OK(epoll_change(set, EPOLL_CTL_ADD, fd, EPOLLIN));
    for (int round = 0; round < 20; round++) {
        FAR_START(give_soon, 1);
        usleep(round % 2 ? 50000 : 0);
        RECEIVES(take_turn(fd), 1);
        FAR_FINISH();
        EXPECT(epoll_events(set, fd, 1), 0);
    }
    OK(kill(child, SIGKILL));
    EXPECT(waitpid(child, NULL, 0), child);
}

FAR_STEP(echo_singly)
{
    while (argument--) {
        TAKE(fd, 1);
        GIVE(fd, 1);
    }
    return 0;
}

/* Another connection has moved, so the library serves the set. Each new one moves while the thread sleeps there. */
CASE(socket_that_moves_meanwhile_is_reported_once, ONE_HOST | ONE_ROLE | FAST)
{
    enum { EXCHANGES = 200 };
    struct epoll_event events[4];
    set = epoll_with(fd, EPOLLIN);
    for (int i = 1; i < MAX_CONNECTIONS; i++) {
        int next = open_connection((struct opening){.cold = true});
        OK(epoll_change(set, EPOLL_CTL_ADD, next, EPOLLIN));
        FAR_START(echo_singly, EXCHANGES);
        for (int exchange = 0; exchange < EXCHANGES; exchange++) {
            GIVE(next, 1);
            EXPECT(epoll_wait(set, events, 4, -1), 1);
            TAKE(next, 1);
        }
        FAR_FINISH();
        warm_up(next);
    }
}

/* The writer's wake-ups: the reader is the slower, so the window stays full. `rounds` KiB in all. */
FAR_STEP(take_slowly)
{
    for (long left = job.rounds * KIB; left > 0;) {
        long size = random_size(14);
        size = size < left ? size : left;
        dawdle();
        TAKE(fd, size);
        left -= size;
    }
    return 0;
}

BODY(push_at_a_full_window)
{
    set = variant == EPOLL_EDGE ? epoll_with(fd, EPOLLOUT | EPOLLET) : -1;
    set_nonblocking(fd, variant != BLOCKING);
    FAR_START(take_slowly, 0);
    for (long left = job.rounds * KIB; left > 0;) {
        long size = left < 8 * KIB ? left : 8 * KIB;
        long count = write(fd, outgoing(size), (size_t)size);
        if (count > 0) {
            left -= count_sent(count);
            continue;
        }
        EXPECT_ERROR(count, EAGAIN);
        if (variant == POLL)
            EXPECT(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1), 1);
        else
            EXPECT(epoll_events(set, fd, -1), EPOLLOUT);
    }
    FAR_FINISH();
}
ROW(blocking_writer, ONE_ROLE | STALLS, push_at_a_full_window, BLOCKING)
ROW(poll_writer, ONE_ROLE | STALLS, push_at_a_full_window, POLL)
ROW(epoll_edge_writer, ONE_ROLE | STALLS, push_at_a_full_window, EPOLL_EDGE)
