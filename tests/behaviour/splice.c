/* splice between the socket and a pipe. */
#include <limits.h>

#include "tests/support/tools.h"

enum { PIPE_SIZE = 64 * KIB, BULK = 3 * MIB };

static int ends[2];

static long into_socket(int fd, long count, unsigned flags)
{
    return splice(ends[0], NULL, fd, NULL, (size_t)count, flags);
}

static long into_pipe(int fd, long count, unsigned flags)
{
    return splice(fd, NULL, ends[1], NULL, (size_t)count, flags);
}

static void load_pipe(long count)
{
    SENDS(write(ends[1], outgoing(count), (size_t)count), count);
}

static void take_through_pipe(int fd, long left)
{
    while (left) {
        long count = EXPECT_RANGE(into_pipe(fd, left, 0), 1, left);
        left -= RECEIVES(read(ends[0], inbox, INBOX_SIZE), count);
    }
}

CASE(keeps_the_order_of_other_calls, FAST)
{
    OK(pipe(ends));
    LOAD_BOTH_WAYS(fd);
    load_pipe(100);
    EXPECT(into_socket(fd, 30, 0), 30);
    EXPECT(into_socket(fd, MIB, SPLICE_F_MOVE), 70);
    GIVE(fd, 1);
    take_through_pipe(fd, 10);
    TAKE(fd, LOAD - 10);
    FAR(take, LOAD + 101);
}

static void give_through_pipe(int fd, long left)
{
    for (long count; left; left -= count) {
        count = 1 + random_below(left < PIPE_SIZE ? left : PIPE_SIZE);
        load_pipe(count);
        for (long piece = count; piece;) {
            EXPECT(events_soon(fd, POLLOUT), POLLOUT);
            long sent = into_socket(fd, piece, 0);
            EXPECT_TRUE(sent > 0 || errno == EAGAIN);
            piece -= sent > 0 ? sent : 0;
        }
    }
}

/* Nothing but splice makes the connection busy, and the move comes in mid-stream. */
BODY(bulk)
{
    fd = open_connection((struct opening){.cold = true});
    OK(pipe(ends));
    FAR_START(give, BULK);
    take_through_pipe(fd, BULK);
    FAR_FINISH();
    set_nonblocking(fd, variant);
    FAR_START(take, BULK);
    give_through_pipe(fd, BULK);
    FAR_FINISH();
    set_nonblocking(fd, false);
    warm_up(fd);
}
ROW(bulk_on_a_blocking_socket, UNCONNECTED | OPEN, bulk, false)
ROW(bulk_on_a_nonblocking_socket, UNCONNECTED | OPEN, bulk, true)

CASE(full_socket_leaves_the_rest_in_the_pipe, OPEN)
{
    long sent = 0;
    OK(pipe(ends));
    set_nonblocking(fd, true);
    for (long count = 0; count >= 0; count = into_socket(fd, PIPE_SIZE, 0)) {
        sent += count;
        if (!unread_bytes(ends[0]))
            load_pipe(PIPE_SIZE);
    }
    EXPECT(errno, EAGAIN);
    long rest = unread_bytes(ends[0]);
    EXPECT((sent + rest) % PIPE_SIZE, 0);
    set_nonblocking(fd, false);
    FAR_START(take, sent + rest);
    EXPECT(into_socket(fd, PIPE_SIZE, 0), rest);
    FAR_FINISH();
}

CASE(full_pipe_leaves_the_rest_in_the_socket, FAST)
{
    OK(pipe(ends));
    OK(fcntl(ends[1], F_SETPIPE_SZ, PIPE_BUF));
    ARRIVE(fd, 100);
    EXPECT(into_pipe(fd, 10, 0), 10);
    EXPECT_ERROR(into_pipe(fd, 10, SPLICE_F_NONBLOCK), EAGAIN);
    set_nonblocking(ends[1], true);
    EXPECT_ERROR(into_pipe(fd, 10, 0), EAGAIN);
    RECEIVES(read(ends[0], inbox, 100), 10);
    TAKE(fd, 90);
}

CASE(nothing_to_move, FAST)
{
    OK(pipe(ends));
    EXPECT(into_pipe(fd, 0, 0), 0);
    EXPECT_ERROR(into_socket(fd, 1, SPLICE_F_NONBLOCK), EAGAIN);
    set_timeout(fd, SO_RCVTIMEO, 5);
    EXPECT_ERROR(into_pipe(fd, 1, 0), EAGAIN);
    set_timeout(fd, SO_RCVTIMEO, 0);
    set_nonblocking(fd, true);
    EXPECT_ERROR(into_pipe(fd, 1, 0), EAGAIN);
    set_nonblocking(fd, false);
    OK(close(ends[1]));
    EXPECT(into_socket(fd, 1, 0), 0);
}

static long splice_a_byte_in(int fd)
{
    return into_socket(fd, 1, 0);
}

CASE(waits_for_either_end, FAST)
{
    struct task task;
    OK(pipe(ends));
    start_blocked_task(&task, splice_a_byte_in, fd);
    load_pipe(1);
    EXPECT(finish_task(&task), 1);
    FAR(take, 1);
    FAR_START(give_soon, 1);
    take_through_pipe(fd, 1);
    FAR_FINISH();
}

/* Half a second after a connection is made, a timer ends every sleep. */
CASE(rests_in_a_long_wait_for_the_pipe, FAST | ONE_ROLE)
{
    struct task task;
    OK(pipe(ends));
    start_blocked_task(&task, splice_a_byte_in, fd);
    expect_task_to_rest(&task, 1800);
    load_pipe(1);
    EXPECT(finish_task(&task), 1);
    FAR(take, 1);
}

BODY(signal_in_the_wait_for_the_pipe)
{
    struct task task;
    OK(pipe(ends));
    catch_signal(SIGUSR1, count_signal, (int)variant);
    start_blocked_task(&task, splice_a_byte_in, fd);
    OK(pthread_kill(task.thread, SIGUSR1));
    AWAIT(signals_caught);
    if (variant) {
        load_pipe(1);
        EXPECT(finish_task(&task), 1);
        FAR(take, 1);
    } else {
        EXPECT_ERROR(finish_task(&task), EINTR);
    }
}
ROW(is_interrupted, FAST, signal_in_the_wait_for_the_pipe, 0)
ROW(is_restarted, FAST, signal_in_the_wait_for_the_pipe, SA_RESTART)

CASE(refusals_take_no_byte, FAST)
{
    OK(pipe(ends));
    catch_signal(SIGPIPE, count_signal, 0);
    ARRIVE(fd, 10);
    EXPECT_ERROR(splice(fd, NULL, ends[1], &(off64_t){0}, 1, 0), ESPIPE);
    EXPECT_ERROR(splice(fd, NULL, outgoing_file(1), NULL, 1, 0), EINVAL);
    EXPECT_ERROR(into_pipe(fd, 1, 1 << 20), EINVAL);
    OK(close(ends[0]));
    EXPECT_ERROR(into_pipe(fd, 1, 0), EPIPE);
    EXPECT(signals_caught, 1);
    TAKE(fd, 10);
}

CASE(ends_of_the_stream, ENDS)
{
    OK(pipe(ends));
    catch_signal(SIGPIPE, count_signal, 0);
    FAR(give, LOAD);
    FAR(shutdown, SHUT_WR);
    take_through_pipe(fd, LOAD);
    EXPECT(into_pipe(fd, 1, 0), 0);
    OK(shutdown(fd, SHUT_WR));
    load_pipe(1);
    EXPECT_ERROR(into_socket(fd, 1, 0), EPIPE);
    EXPECT(signals_caught, 1);
    EXPECT(unread_bytes(ends[0]), 1);
}

CASE(fifo_that_is_open_both_ways, OPEN)
{
    char path[32];
    OK(pipe(ends));
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[0]);
    ends[0] = OK(open(path, O_RDWR));
    load_pipe(100);
    EXPECT(into_socket(fd, 100, 0), 100);
    FAR(take, 100);
}
