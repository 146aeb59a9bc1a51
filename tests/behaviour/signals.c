/* Signals and cancellation in blocking transfers, and threads that share a socket. */
#include <setjmp.h>

#include "tests/support/tools.h"

enum { TICK_US = 3000 };

static sigjmp_buf escape;

static timer_t tick(void (*handler)(int), int flags)
{
    catch_signal(SIGUSR1, handler, flags);
    return signal_every(SIGUSR1, TICK_US);
}

CASE(recv_is_interrupted_and_unharmed, FAST)
{
    timer_t timer = tick(count_signal, 0);
    EXPECT_ERROR(read(fd, inbox, 1), EINTR);
    OK(timer_delete(timer));
    EXPECT(get_option(fd, SOL_SOCKET, SO_ERROR), 0);
}

static void signal_thrice(struct task *task)
{
    catch_signal(SIGUSR1, count_signal, SA_RESTART);
    for (int i = 1; i <= 3; i++) {
        EXPECT(pthread_kill(task->thread, SIGUSR1), 0);
        AWAIT(signals_caught == i);
    }
}

CASE(recv_is_restarted, FAST)
{
    struct task reader;
    start_blocked_task(&reader, receive_byte, fd);
    signal_thrice(&reader);
    FAR(give, 1);
    RECEIVES(finish_task(&reader), 1);
}

CASE(recv_with_a_timeout_is_never_restarted, FAST)
{
    set_timeout(fd, SO_RCVTIMEO, patience_ms());
    timer_t timer = tick(count_signal, SA_RESTART);
    EXPECT_ERROR(read(fd, inbox, 1), EINTR);
    OK(timer_delete(timer));
}

CASE(ignored_signal_interrupts_nothing, FAST)
{
    timer_t timer = tick(SIG_IGN, 0);
    FAR_START(give_soon, 1);
    RECEIVES(read(fd, inbox, 1), 1);
    FAR_FINISH();
    OK(timer_delete(timer));
}

CASE(interrupted_waitall_is_short, FAST)
{
    ARRIVE(fd, 4);
    timer_t timer = tick(count_signal, SA_RESTART);
    RECEIVES(recv(fd, inbox, 10, MSG_WAITALL), 4);
    OK(timer_delete(timer));
}

CASE(interrupted_send_is_short_then_fails, STALLS)
{
    timer_t timer = tick(count_signal, 0);
    long total = 0;
    long count;
    while ((count = write(fd, outgoing(MIB), MIB)) > 0)
        total += count_sent(count);
    EXPECT_ERROR(count, EINTR);
    OK(timer_delete(timer));
    FAR(take, EXPECT_RANGE(total, 1, TOO_MUCH));
}

CASE(restart_does_not_continue_a_begun_send, STALLS)
{
    const char *data = outgoing(TOO_MUCH);
    timer_t timer = tick(count_signal, SA_RESTART);
    long count = count_sent(EXPECT_RANGE(write(fd, data, TOO_MUCH), 1, TOO_MUCH - 1));
    OK(timer_delete(timer));
    FAR(take, count);
}

CASE(blocked_signal_is_taken_by_no_other_thread, FAST)
{
    sigset_t pending;
    block_signal(SIGUSR1);
    OK(kill(getpid(), SIGUSR1));
    prove_open(fd);
    OK(sigpending(&pending));
    EXPECT(sigismember(&pending, SIGUSR1), 1);
}

CASE(mask_and_handlers_are_left_alone, FAST)
{
    sigset_t mask;
    FAR_START(give_soon, 1);
    TAKE(fd, 1);
    FAR_FINISH();
    EXPECT(pthread_sigmask(SIG_BLOCK, NULL, &mask), 0);
    for (int signal = 1; signal <= SIGSYS; signal++) {
        struct sigaction action;
        OK(sigaction(signal, NULL, &action));
        EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
        EXPECT(sigismember(&mask, signal), 0);
    }
}

static void give_from_handler(int signal)
{
    int saved = errno;
    char byte;
    if (signals_caught == 0) {
        write_outgoing(&byte, 1);
        SENDS(write(current_end()->fd, &byte, 1), 1);
    }
    count_signal(signal);
    errno = saved;
}

FAR_STEP(answer_byte)
{
    TAKE(fd, 1);
    GIVE(fd, 1);
    return 0;
}

CASE(handler_sends_while_recv_blocks, OPEN)
{
    FAR_START(answer_byte, 0);
    timer_t timer = tick(give_from_handler, SA_RESTART);
    RECEIVES(read(fd, inbox, 1), 1);
    OK(timer_delete(timer));
    FAR_FINISH();
}

static void send_mark(int signal)
{
    int saved = errno;
    if (send(current_end()->fd, "s", 1, MSG_DONTWAIT) == 1)
        count_signal(signal);
    errno = saved;
}

/* Returns the count of marks among `argument` other bytes and a full stop. */
FAR_STEP(count_marks)
{
    long marks = 0;
    for (bool ended = false; !ended;) {
        long count = EXPECT_RANGE(read(fd, inbox, sizeof inbox), 1, sizeof inbox);
        for (long i = 0; i < count; i++) {
            marks += inbox[i] == 's';
            argument += inbox[i] == 'm';
            ended |= inbox[i] == '.';
        }
    }
    return marks << 32 | argument;
}

CASE(handler_sends_in_the_middle_of_sends, OPEN)
{
    long sent = 0;
    memset(inbox, 'm', 100);
    FAR_START(count_marks, 0);
    catch_signal(SIGUSR1, send_mark, SA_RESTART);
    timer_t timer = signal_every(SIGUSR1, job.path == PATH_SHM ? 200 : TICK_US);
    while (signals_caught < 10)
        sent += EXPECT_RANGE(write(fd, inbox, 100), 1, 100);
    block_signal(SIGUSR1);
    OK(timer_delete(timer));
    EXPECT(write(fd, ".", 1), 1);
    long counts = FAR_FINISH();
    EXPECT(counts >> 32, signals_caught);
    EXPECT(counts & UINT32_MAX, sent);
}

static void close_from_handler(int signal)
{
    if (signals_caught == 0)
        OK(close(current_end()->fd));
    count_signal(signal);
}

CASE(handler_closes_while_recv_blocks, ENDS)
{
    GIVE(fd, 10);
    tick(close_from_handler, SA_RESTART);
    EXPECT_ERROR(read(fd, inbox, 1), EBADF);
    EXPECT(FAR(take_to_end, 0), 10);
}

static void jump_out(int signal)
{
    siglongjmp(escape, signal);
}

static long poll_for_ever(int fd)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1);
}

static long epoll_for_ever(int fd)
{
    return epoll_events(epoll_with(fd, EPOLLIN), fd, -1);
}

static long receive_in_a_loop(int fd)
{
    while (recv(fd, inbox, 1, MSG_DONTWAIT) == -1)
        continue;
    return 0;
}

static long send_for_ever(int fd)
{
    while (write(fd, inbox, sizeof inbox) > 0)
        continue;
    return -1;
}

static void jump_out_of(long (*call)(int fd), int fd)
{
    static timer_t timer;
    block_signal(SIGUSR1);
    if (sigsetjmp(escape, 1) == 0) {
        sigset_t none;
        sigemptyset(&none);
        timer = tick(jump_out, 0);
        pthread_sigmask(SIG_SETMASK, &none, NULL);
        fail("the call returned %ld", call(fd));
    }
    OK(timer_delete(timer));
}

BODY(jump_out_of_a_wait)
{
    jump_out_of((long (*)(int))variant, fd);
    prove_open(fd);
    GIVE(fd, 10);
    OK(close(fd));
    EXPECT(FAR(take_to_end, 0), 10);
}
ROW(longjmp_out_of_recv, ENDS, jump_out_of_a_wait, receive_byte)
ROW(longjmp_out_of_poll, ENDS, jump_out_of_a_wait, poll_for_ever)
ROW(longjmp_out_of_epoll, ENDS, jump_out_of_a_wait, epoll_for_ever)
ROW(longjmp_out_of_busy_recv, ENDS, jump_out_of_a_wait, receive_in_a_loop)

/* An abandoned send does not say how much it took, so the bytes are zeros, and a 1 ends them. */
FAR_STEP(take_zeros)
{
    for (;;) {
        long count = EXPECT_RANGE(read(fd, inbox, sizeof inbox), 1, sizeof inbox);
        for (long i = 0; i < count - 1; i++)
            if (inbox[i] != 0)
                fail("byte %ld of %ld is not zero", i, count);
        if (inbox[count - 1] != 0)
            return inbox[count - 1];
    }
}

static void end_zeros(int fd)
{
    FAR_START(take_zeros, 0);
    EXPECT(write(fd, "\1", 1), 1);
    EXPECT(FAR_FINISH(), 1);
}

CASE(longjmp_out_of_send, OPEN)
{
    memset(inbox, 0, sizeof inbox);
    jump_out_of(send_for_ever, fd);
    end_zeros(fd);
}

CASE(send_can_be_cancelled, OPEN)
{
    struct task writer;
    memset(inbox, 0, sizeof inbox);
    start_blocked_task(&writer, send_for_ever, fd);
    cancel_task(&writer);
    end_zeros(fd);
}

CASE(recv_can_be_cancelled, FAST)
{
    struct task reader;
    start_blocked_task(&reader, receive_byte, fd);
    cancel_task(&reader);
}

CASE(busy_recv_is_a_cancellation_point, FAST)
{
    struct task reader;
    start_task(&reader, receive_in_a_loop, fd);
    cancel_task(&reader);
}

CASE(blocked_reader_holds_up_no_other_call, FAST)
{
    struct task reader;
    start_blocked_task(&reader, receive_byte, fd);
    EXPECT_ERROR(recv(fd, inbox, 1, MSG_DONTWAIT), EAGAIN);
    EXPECT(unread_bytes(fd), 0);
    GIVE(fd, 1);
    FAR(answer_byte, 0);
    RECEIVES(finish_task(&reader), 1);
}

static long receive_own_byte(int fd)
{
    char byte;
    return read(fd, &byte, 1);
}

CASE(two_blocked_readers_each_get_a_byte, FAST)
{
    struct task readers[2];
    for (int i = 0; i < 2; i++)
        start_blocked_task(&readers[i], receive_own_byte, fd);
    FAR(give, 2);
    for (int i = 0; i < 2; i++)
        count_skipped(EXPECT(finish_task(&readers[i]), 1));
}

CASE(shutdown_wakes_a_blocked_reader, ENDS)
{
    struct task reader;
    start_blocked_task(&reader, receive_byte, fd);
    OK(shutdown(fd, SHUT_RDWR));
    EXPECT(finish_task(&reader), 0);
}

CASE(blocked_reader_outlasts_a_return, OPEN)
{
    struct task reader;
    start_blocked_task(&reader, receive_byte, fd);
    EXPECT_TRUE(fdopen(dup(fd), "w"));
    FAR(give, 1);
    RECEIVES(finish_task(&reader), 1);
}

static long send_too_much(int fd)
{
    return count_sent(write(fd, outgoing(TOO_MUCH), TOO_MUCH));
}

CASE(blocked_writer_outlasts_a_return, OPEN)
{
    struct task writer;
    start_blocked_task(&writer, send_too_much, fd);
    FAR(give_by_stdio, 1);
    FAR(take, TOO_MUCH);
    EXPECT(finish_task(&writer), TOO_MUCH);
    TAKE(fd, 1);
}

CASE(empty_reads_hold_no_signal_back, FAST)
{
    catch_signal(SIGUSR1, count_signal, SA_RESTART);
    timer_t timer = signal_every(SIGUSR1, 100);
    while (signals_caught < 500)
        EXPECT(read(fd, inbox, 0), 0);
    OK(timer_delete(timer));
}

static atomic_int next_value, values_out_of_order;

static void check_value(int signal, siginfo_t *info, void *context)
{
    (void)signal, (void)context;
    values_out_of_order += info->si_value.sival_int != next_value++ || info->si_errno;
}

static long receive_through_ppoll(int fd)
{
    sigset_t none;
    sigemptyset(&none);
    block_signal(SIGRTMIN);
    while (ppoll(&(struct pollfd){fd, POLLIN, 0}, 1, NULL, &none) < 0)
        continue;
    return receive_byte(fd);
}

BODY(queue_signals_to_a_waiter)
{
    struct task reader;
    OK(sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = check_value, .sa_flags = SA_SIGINFO | SA_RESTART},
                 NULL));
    start_blocked_task(&reader, (long (*)(int))variant, fd);
    for (int value = 0; value < 500;) {
        for (long burst = random_size(5); burst; burst--)
            EXPECT(pthread_sigqueue(reader.thread, SIGRTMIN, (union sigval){value++}), 0);
        AWAIT(next_value == value);
    }
    EXPECT(values_out_of_order, 0);
    FAR(give, 1);
    RECEIVES(finish_task(&reader), 1);
}
ROW(queued_signals_keep_their_order, FAST, queue_signals_to_a_waiter, receive_byte)
ROW(queued_signals_keep_their_order_under_a_mask, FAST, queue_signals_to_a_waiter, receive_through_ppoll)

static atomic_bool world_is_stopped, work_is_done;
static atomic_int threads_stopped;

static void stop_for_the_collector(int signal)
{
    (void)signal;
    int saved = errno;
    threads_stopped++;
    while (world_is_stopped)
        sleep_us(100);
    threads_stopped--;
    errno = saved;
}

static long keep_allocating(int fd)
{
    for ((void)fd; !work_is_done;) {
        void *volatile block = malloc(5000);
        free(block);
    }
    return 0;
}

static long keep_forking(int fd)
{
    for ((void)fd; !work_is_done;) {
        pid_t child = OK(fork());
        if (!child)
            _exit(0);
        expect_success(child);
    }
    return 0;
}

static long keep_copying(int fd)
{
    while (!work_is_done)
        OK(close(OK(dup(fd))));
    return 0;
}

/* The first to stop may hold malloc's lock, for which a fork then waits, with whatever locks the others need. */
CASE(collector_stops_threads_during_fork, ONE_ROLE | OPEN)
{
    long (*const works[])(int) = {keep_allocating, keep_forking, keep_forking, keep_copying};
    struct task tasks[COUNT_OF(works)];
    catch_signal(SIGPWR, stop_for_the_collector, SA_RESTART);
    for (size_t i = 0; i < COUNT_OF(works); i++)
        start_task(&tasks[i], works[i], fd);
    for (int round = 0; round < 15; round++) {
        sleep_us(1000);
        world_is_stopped = true;
        for (int i = 0; i < (int)COUNT_OF(works); i++) {
            EXPECT(pthread_kill(tasks[i].thread, SIGPWR), 0);
            AWAIT(threads_stopped == i + 1);
            sleep_us(1000);
        }
        world_is_stopped = false;
        AWAIT(!threads_stopped);
    }
    work_is_done = true;
    for (size_t i = 0; i < COUNT_OF(works); i++)
        finish_task(&tasks[i]);
}

static void fork_and_wait(int signal)
{
    int saved = errno;
    pid_t child = OK(fork());
    if (!child)
        _exit(0);
    expect_success(child);
    count_signal(signal);
    errno = saved;
}

/* Between hosts the strict verbs layer has a handler for fork, and so the library leaves fork to libc. */
CASE(handler_forks_in_the_middle_of_malloc, ONE_HOST | ONE_ROLE | FAST)
{
    catch_signal(SIGUSR1, fork_and_wait, SA_RESTART);
    for (int round = 1; round <= 30; round++) {
        timer_t timer = signal_every(SIGUSR1, 20000);
        OK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 200000}, NULL));
        while (signals_caught < round) {
            void *volatile block = malloc(5000);
            free(block);
        }
        OK(timer_delete(timer));
    }
}
