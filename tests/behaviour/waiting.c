/* Every call that waits, under the same demands; then what is particular to poll and select. */
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/time.h>

#include "tests/support/tools.h"

int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t room);
int __ppoll_chk(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask, size_t room);

enum call { POLL, POLL_CHK, SELECT, EPOLL_WAIT, PPOLL, PPOLL_CHK, PSELECT, EPOLL_PWAIT, EPOLL_PWAIT2 };
enum { FIRST = 1, SECOND = 2, FOR_EVER = -1 };

/* Up to two descriptors, and one way to wait for them. */
static struct {
    enum call call;
    struct pollfd fds[2];
    int set;
    const sigset_t *mask;
} watch;

static void watch_for(long call, short event, int first, int second)
{
    watch.call = (enum call)call;
    watch.fds[0] = (struct pollfd){first, event, 0};
    watch.fds[1] = (struct pollfd){second, event, 0};
    if (call != EPOLL_WAIT && call < EPOLL_PWAIT)
        return;
    watch.set = epoll_with(first, (uint32_t)event);
    if (second >= 0)
        OK(epoll_change(watch.set, EPOLL_CTL_ADD, second, (uint32_t)event));
}

static int with_poll(struct pollfd fds[2], int timeout_ms, const struct timespec *timeout)
{
    if (watch.call == POLL)
        return poll(fds, 2, timeout_ms);
    if (watch.call == POLL_CHK)
        return __poll_chk(fds, 2, timeout_ms, 2 * sizeof *fds);
    if (watch.call == PPOLL)
        return ppoll(fds, 2, timeout, watch.mask);
    return __ppoll_chk(fds, 2, timeout, watch.mask, 2 * sizeof *fds);
}

static int with_select(struct pollfd fds[2], const struct timespec *timeout)
{
    fd_set set;
    FD_ZERO(&set);
    for (int i = 0; i < 2 && fds[i].fd >= 0; i++)
        FD_SET(fds[i].fd, &set);
    fd_set *reads = fds->events == POLLIN ? &set : NULL;
    fd_set *writes = reads ? NULL : &set;
    int limit = (fds[0].fd > fds[1].fd ? fds[0].fd : fds[1].fd) + 1;
    struct timeval interval = {0};
    if (timeout)
        TIMESPEC_TO_TIMEVAL(&interval, timeout);
    int count = watch.call == SELECT ? select(limit, reads, writes, NULL, timeout ? &interval : NULL)
                                     : pselect(limit, reads, writes, NULL, timeout, watch.mask);
    for (int i = 0; i < 2 && fds[i].fd >= 0; i++)
        if (FD_ISSET(fds[i].fd, &set))
            fds[i].revents = fds[i].events;
    return count;
}

static int with_epoll(struct pollfd fds[2], int timeout_ms, const struct timespec *timeout)
{
    struct epoll_event events[4];
    int count;
    if (watch.call == EPOLL_WAIT) {
        count = epoll_wait(watch.set, events, 4, timeout_ms);
    } else if (watch.call == EPOLL_PWAIT) {
        count = epoll_pwait(watch.set, events, 4, timeout_ms, watch.mask);
    } else {
        int (*call)(int, struct epoll_event *, int, const struct timespec *, const sigset_t *) =
            dlsym(RTLD_DEFAULT, "epoll_pwait2");
        if (!call)
            fail("this libc lacks epoll_pwait2; leave out '*epoll_pwait2*'");
        count = call(watch.set, events, 4, timeout, watch.mask);
    }
    for (int i = 0; i < count; i++)
        fds[events[i].data.fd != fds[0].fd].revents = (short)events[i].events;
    return count;
}

/* Returns -1, or which of FIRST and SECOND are ready. */
static long wait_ms(int timeout_ms)
{
    struct timespec interval = {timeout_ms / 1000, timeout_ms % 1000 * 1000000L};
    const struct timespec *timeout = timeout_ms == FOR_EVER ? NULL : &interval;
    struct pollfd fds[2] = {watch.fds[0], watch.fds[1]};
    int count = watch.set                                       ? with_epoll(fds, timeout_ms, timeout)
                : watch.call == SELECT || watch.call == PSELECT ? with_select(fds, timeout)
                                                                : with_poll(fds, timeout_ms, timeout);
    if (count < 0)
        return -1;
    EXPECT(count, (fds[0].revents != 0) + (fds[1].revents != 0));
    return (fds[0].revents ? FIRST : 0) | (fds[1].revents ? SECOND : 0);
}

BODY(follows_the_bytes)
{
    watch_for(variant, POLLIN, fd, -1);
    EXPECT(wait_ms(0), 0);
    FAR_START(give_soon, 2);
    EXPECT(wait_ms(FOR_EVER), FIRST);
    FAR_FINISH();
    TAKE(fd, 1);
    EXPECT(wait_ms(patience_ms()), FIRST);
    EXPECT(wait_ms(0), FIRST);
    TAKE(fd, 1);
    long start = now_us();
    EXPECT(wait_ms(3), 0);
    EXPECT_RANGE(now_us() - start, 3000, patience_ms() * 1000L);
}

BODY(follows_the_room)
{
    watch_for(variant, POLLOUT, fd, -1);
    EXPECT(wait_ms(0), FIRST);
    long count = 0;
    AWAIT((count += fill(fd), wait_ms(0) == 0));
    FAR_START(take_soon, count);
    EXPECT(wait_ms(FOR_EVER), FIRST);
    SENDS(send(fd, outgoing(1), 1, MSG_DONTWAIT), 1);
    FAR_FINISH();
    FAR(take, 1);
}

BODY(mixes_with_a_pipe)
{
    int ends[2];
    struct task waiter;
    OK(pipe(ends));
    watch_for(variant, POLLIN, fd, ends[0]);
    start_blocked_task(&waiter, wait_ms, FOR_EVER);
    EXPECT(write(ends[1], "x", 1), 1);
    EXPECT(finish_task(&waiter), SECOND);
    ARRIVE(fd, 1);
    AWAIT(wait_ms(0) == (FIRST | SECOND));
    TAKE(fd, 1);
}

/* The socket is always ready, and the pipe must still get its turn. */
BODY(starves_no_pipe)
{
    int ends[2];
    OK(pipe(ends));
    watch_for(variant, POLLIN, fd, ends[0]);
    ARRIVE(fd, 1);
    for (int i = 0; i < 1000; i++)
        EXPECT(wait_ms(FOR_EVER), FIRST);
    EXPECT(write(ends[1], "x", 1), 1);
    for (int calls = 0; !(wait_ms(FOR_EVER) & SECOND); calls++)
        EXPECT_RANGE(calls, 0, 10000);
    TAKE(fd, 1);
}

BODY(is_never_restarted)
{
    watch_for(variant, POLLIN, fd, -1);
    catch_signal(SIGUSR1, count_signal, SA_RESTART);
    timer_t timer = signal_every(SIGUSR1, 3000);
    EXPECT_ERROR(wait_ms(FOR_EVER), EINTR);
    OK(timer_delete(timer));
}

BODY(lifts_the_mask_only_inside)
{
    static sigset_t none;
    sigemptyset(&none);
    watch_for(variant, POLLIN, fd, -1);
    watch.mask = &none;
    catch_signal(SIGUSR1, count_signal, 0);
    block_signal(SIGUSR1);
    OK(kill(getpid(), SIGUSR1));
    EXPECT_ERROR(wait_ms(FOR_EVER), EINTR);
    EXPECT(signals_caught, 1);
    OK(kill(getpid(), SIGUSR1));
    EXPECT(signals_caught, 1);
}

BODY(can_be_cancelled)
{
    struct task waiter;
    watch_for(variant, POLLIN, fd, -1);
    start_blocked_task(&waiter, wait_ms, FOR_EVER);
    cancel_task(&waiter);
    FAR_START(give_soon, 1);
    EXPECT(wait_ms(FOR_EVER), FIRST);
    FAR_FINISH();
    TAKE(fd, 1);
}

BODY(wakes_two_threads)
{
    struct task waiters[2];
    watch_for(variant, POLLIN, fd, -1);
    for (int i = 0; i < 2; i++)
        start_blocked_task(&waiters[i], wait_ms, FOR_EVER);
    FAR(give, 1);
    for (int i = 0; i < 2; i++)
        EXPECT(finish_task(&waiters[i]), FIRST);
    TAKE(fd, 1);
}

BODY(is_woken_by_shutdown)
{
    struct task waiter;
    watch_for(variant, POLLIN, fd, -1);
    start_blocked_task(&waiter, wait_ms, FOR_EVER);
    OK(shutdown(fd, SHUT_RD));
    EXPECT(finish_task(&waiter), FIRST);
}

BODY(outlasts_a_return)
{
    struct task waiter;
    watch_for(variant, POLLIN, fd, -1);
    start_blocked_task(&waiter, wait_ms, FOR_EVER);
    FAR(give_by_stdio, 1);
    EXPECT(finish_task(&waiter), FIRST);
    TAKE(fd, 1);
}

/* The wait begins while the connection is still on TCP; the move may come at any moment of it. */
BODY(outlasts_a_move)
{
    struct task waiter;
    fd = open_connection((struct opening){.cold = true});
    watch_for(variant, POLLIN, fd, -1);
    for (int i = 0; i < 3; i++) {
        start_blocked_task(&waiter, wait_ms, FOR_EVER);
        FAR(give_soon, 1);
        EXPECT(finish_task(&waiter), FIRST);
        TAKE(fd, 1);
    }
    warm_up(fd);
    FAR_START(give_soon, 1);
    EXPECT(wait_ms(FOR_EVER), FIRST);
    FAR_FINISH();
    TAKE(fd, 1);
}

#define PLAIN_CALLS(body, flags)            \
    ROW(poll_##body, flags, body, POLL)     \
    ROW(select_##body, flags, body, SELECT) \
    ROW(epoll_wait_##body, flags, body, EPOLL_WAIT)
#define MASKED_CALLS(body, flags)                     \
    ROW(ppoll_##body, flags, body, PPOLL)             \
    ROW(ppoll_chk_##body, flags, body, PPOLL_CHK)     \
    ROW(pselect_##body, flags, body, PSELECT)         \
    ROW(epoll_pwait_##body, flags, body, EPOLL_PWAIT) \
    ROW(epoll_pwait2_##body, flags, body, EPOLL_PWAIT2)

PLAIN_CALLS(follows_the_bytes, FAST)
MASKED_CALLS(follows_the_bytes, FAST)
ROW(poll_chk_follows_the_bytes, FAST, follows_the_bytes, POLL_CHK)
PLAIN_CALLS(follows_the_room, STALLS)
PLAIN_CALLS(mixes_with_a_pipe, FAST)
PLAIN_CALLS(starves_no_pipe, FAST)
PLAIN_CALLS(is_never_restarted, FAST)
MASKED_CALLS(lifts_the_mask_only_inside, FAST)
PLAIN_CALLS(can_be_cancelled, FAST)
PLAIN_CALLS(wakes_two_threads, FAST)
PLAIN_CALLS(is_woken_by_shutdown, ENDS)
PLAIN_CALLS(outlasts_a_return, OPEN)
PLAIN_CALLS(outlasts_a_move, UNCONNECTED | FAST)

CASE(poll_answers_each_entry, FAST)
{
    struct pollfd fds[] = {{fd, POLLIN, -1},
                           {-1, POLLIN, -1},
                           {fd, POLLOUT | POLLWRNORM, -1},
                           {fd, 0, -1},
                           {fd, POLLRDNORM | POLLPRI, -1},
                           {fd + 20, POLLIN, -1}};
    ARRIVE(fd, 1);
    EXPECT(poll(fds, COUNT_OF(fds), 0), 4);
    const short expected[] = {POLLIN, 0, POLLOUT | POLLWRNORM, 0, POLLRDNORM, POLLNVAL};
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        EXPECT(fds[i].revents, expected[i]);
    EXPECT(fds[0].fd, fd);
    EXPECT(fds[0].events, POLLIN);
    TAKE(fd, 1);
}

CASE(poll_takes_a_long_list, FAST)
{
    static struct pollfd fds[900];
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        fds[i] = (struct pollfd){fd, POLLIN, 0};
    FAR_START(give_soon, 1);
    EXPECT_RANGE(poll(fds, COUNT_OF(fds), FOR_EVER), 1, COUNT_OF(fds));
    EXPECT(poll(fds, COUNT_OF(fds), FOR_EVER), COUNT_OF(fds));
    FAR_FINISH();
    TAKE(fd, 1);
}

CASE(poll_for_nothing_sleeps_through_bytes, FAST)
{
    ARRIVE(fd, 1);
    EXPECT(poll(&(struct pollfd){fd, POLLPRI, 0}, 1, 3), 0);
    TAKE(fd, 1);
}

static fd_set only(int fd)
{
    fd_set set;
    FD_ZERO(&set);
    FD_SET(fd, &set);
    return set;
}

CASE(select_counts_bits, FAST)
{
    fd_set sets[] = {only(fd), only(fd), only(fd)};
    ARRIVE(fd, 1);
    EXPECT(select(fd + 1, &sets[0], &sets[1], &sets[2], NULL), 2);
    EXPECT_TRUE(FD_ISSET(fd, &sets[0]) && FD_ISSET(fd, &sets[1]) && !FD_ISSET(fd, &sets[2]));
    TAKE(fd, 1);
}

CASE(select_writes_back_the_time_left, FAST)
{
    fd_set reads = only(fd);
    struct timeval left = {0, 3000};
    EXPECT(select(fd + 1, &reads, NULL, NULL, &left), 0);
    EXPECT_TRUE(!timerisset(&left) && !FD_ISSET(fd, &reads));
    reads = only(fd);
    left = (struct timeval){1000, 0};
    FAR_START(give_soon, 1);
    EXPECT(select(fd + 1, &reads, NULL, NULL, &left), 1);
    EXPECT_RANGE(left.tv_sec, 500, 1000);
    FAR_FINISH();
    TAKE(fd, 1);
}

CASE(select_as_a_sleep, FAST)
{
    fd_set beyond_the_count = only(fd);
    ARRIVE(fd, 1);
    long start = now_us();
    EXPECT(select(0, NULL, NULL, NULL, &(struct timeval){0, 2000}), 0);
    EXPECT(select(fd, &beyond_the_count, NULL, NULL, &(struct timeval){0, 2000}), 0);
    EXPECT_RANGE(now_us() - start, 4000, patience_ms() * 1000L);
    TAKE(fd, 1);
}

CASE(bad_arguments_are_refused, FAST)
{
    fd_set writes = only(fd);
    EXPECT_ERROR(select(fd + 1, NULL, &writes, NULL, &(struct timeval){-1, 0}), EINVAL);
    EXPECT_ERROR(ppoll(&(struct pollfd){fd, POLLOUT, 0}, 1, &(struct timespec){0, 1000000000}, NULL), EINVAL);
    FD_SET(fd + 20, &writes);
    EXPECT_ERROR(select(fd + 21, NULL, &writes, NULL, NULL), EBADF);
}

enum { LIMIT = 200 };
enum filling { UNUSED, SAME_SOCKET, SAME_PIPE, ALL_OPEN, MORE_THAN_FIT };

static void set_descriptor_limit(rlim_t count)
{
    struct rlimit limit;
    OK(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = count;
    OK(setrlimit(RLIMIT_NOFILE, &limit));
}

static int idle_pipe(void)
{
    int ends[2];
    OK(pipe(ends));
    return ends[0];
}

/* Sets the limit, and fills LIMIT entries. The last is the connection's. */
static void fill_to_the_limit(struct pollfd *fds, int fd, long filling)
{
    int idle = idle_pipe();
    if (filling != MORE_THAN_FIT)
        set_descriptor_limit(LIMIT);
    for (int i = 0; i < LIMIT - 1; i++) {
        int other = filling >= ALL_OPEN ? dup(idle) : -1;
        if (other < 0 && filling != UNUSED)
            other = filling == SAME_SOCKET ? fd : idle;
        fds[i] = (struct pollfd){other, i % 2 ? POLLIN : POLLPRI, 0};
    }
    fds[LIMIT - 1] = (struct pollfd){fd, POLLIN, 0};
    set_descriptor_limit(LIMIT);
}

BODY(poll_at_the_limit)
{
    struct pollfd fds[LIMIT];
    fill_to_the_limit(fds, fd, variant);
    EXPECT(poll(fds, LIMIT, 0), 0);
    EXPECT(poll(fds, LIMIT, 2), 0);
    for (int spare = 0; spare < 3; spare++) {
        int wanted = variant == SAME_SOCKET ? (LIMIT - spare + 1) / 2 : 1;
        FAR_START(give_soon, 1);
        EXPECT_RANGE(ppoll(fds + spare, (nfds_t)(LIMIT - spare), NULL, NULL), 1, wanted);
        FAR_FINISH();
        /* In the kernel too, a byte that arrives during the scan shows only in the socket's later entries. */
        if (variant == SAME_SOCKET)
            EXPECT(ppoll(fds + spare, (nfds_t)(LIMIT - spare), NULL, NULL), wanted);
        for (int i = spare; i < LIMIT; i++)
            EXPECT(fds[i].revents, fds[i].fd == fd ? fds[i].events & POLLIN : 0);
        TAKE(fd, 1);
    }
}
ROW(poll_at_the_limit_with_unused_entries, FAST, poll_at_the_limit, UNUSED)
ROW(poll_at_the_limit_with_one_socket, FAST, poll_at_the_limit, SAME_SOCKET)
ROW(poll_at_the_limit_with_one_pipe, FAST, poll_at_the_limit, SAME_PIPE)
ROW(poll_at_the_limit_with_no_descriptor_free, FAST, poll_at_the_limit, ALL_OPEN)
ROW(poll_at_a_limit_below_the_open_descriptors, OPEN, poll_at_the_limit, MORE_THAN_FIT)

BODY(select_at_the_limit)
{
    struct pollfd fds[LIMIT];
    fd_set reads = only(fd);
    int highest = fd;
    fill_to_the_limit(fds, fd, variant);
    if (variant == MORE_THAN_FIT)
        set_descriptor_limit(LIMIT / 2);
    for (int i = 0; i < LIMIT; i++) {
        FD_SET(fds[i].fd, &reads);
        highest = fds[i].fd > highest ? fds[i].fd : highest;
    }
    FAR_START(give_soon, 1);
    EXPECT(select(highest + 1, &reads, NULL, NULL, NULL), 1);
    EXPECT_TRUE(FD_ISSET(fd, &reads));
    FAR_FINISH();
    TAKE(fd, 1);
}
ROW(select_with_no_descriptor_free, FAST, select_at_the_limit, ALL_OPEN)
ROW(select_of_more_than_the_limit, OPEN, select_at_the_limit, MORE_THAN_FIT)

CASE(poll_above_the_limit_is_refused, FAST)
{
    struct pollfd fds[LIMIT];
    fill_to_the_limit(fds, fd, UNUSED);
    ARRIVE(fd, 1);
    EXPECT(poll(fds, LIMIT, 0), 1);
    set_descriptor_limit(LIMIT - 1);
    EXPECT_ERROR(poll(fds, LIMIT, 0), EINVAL);
    TAKE(fd, 1);
    EXPECT_ERROR(ppoll(fds, LIMIT, NULL, NULL), EINVAL);
}
