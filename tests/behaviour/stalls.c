/* Programs that finish on TCP because of its large buffers, its timeouts, or waits that only the kernel sees. */
#include "tests/support/tools.h"

/* Loopback's buffers take this much by default. Between hosts only root can make sure of it. */
enum { BURST = MIB };

FAR_STEP(enlarge_buffer)
{
    if (argument)
        set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, 2 * BURST);
    return 0;
}

FAR_STEP(give_then_take)
{
    GIVE(fd, argument);
    TAKE(fd, argument);
    return 0;
}

BODY(both_write_first)
{
    far_enlarge_buffer(fd, variant);
    FAR(enlarge_buffer, variant);
    FAR_START(give_then_take, BURST);
    far_give_then_take(fd, BURST);
    FAR_FINISH();
    warm_up(fd);
}
ROW(both_ends_write_a_mebibyte_first, FAST | ONE_HOST, both_write_first, false)
ROW(both_ends_write_into_large_buffers_first, FAST | NEEDS_ROOT, both_write_first, true)

static long give_bursts(int fd)
{
    GIVE(fd, 2 * BURST);
    return 0;
}

FAR_STEP(take_haltingly_beside_a_writer)
{
    struct task writer;
    start_task(&writer, give_bursts, fd);
    for (long left = 2 * BURST; left; left -= 8 * KIB) {
        TAKE(fd, 8 * KIB);
        sleep_us(left == BURST ? 300000 : 300);
    }
    return finish_task(&writer);
}

/* For a while both directions are full, and nobody reads. */
CASE(readers_that_pause_beside_writers_are_no_deadlock, FAST | ONE_ROLE)
{
    read_while_full(fd);
    FAR_START(take_haltingly_beside_a_writer, 0);
    far_take_haltingly_beside_a_writer(fd, 0);
    FAR_FINISH();
}

BODY(write_before_the_peer_reads)
{
    far_enlarge_buffer(fd, true);
    set_nonblocking(fd, variant);
    GIVE(fd, BURST);
    FAR(take, BURST);
    warm_up(fd);
}
ROW(a_blocked_writer_gets_the_kernels_buffers, FAST | NEEDS_ROOT | ONE_ROLE, write_before_the_peer_reads, false)
ROW(a_polling_writer_gets_the_kernels_buffers, FAST | NEEDS_ROOT | ONE_ROLE, write_before_the_peer_reads, true)

/* Linux counts a closed window against it since 5.11. */
CASE(user_timeout_ends_a_send_that_nobody_reads, ENDS | ONE_ROLE)
{
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 300);
    while (send(fd, inbox, 64 * KIB, MSG_NOSIGNAL) > 0)
        continue;
    EXPECT_TRUE(errno == ETIMEDOUT || errno == EPIPE);
}

CASE(a_wait_by_a_raw_poll_ends, OPEN | ONE_ROLE)
{
    for (int round = 0; round < 50; round++) {
        FAR(give, 10);
        EXPECT(RAW(SYS_ppoll, (long)&(struct pollfd){fd, POLLIN, 0}, 1), 1);
        TAKE(fd, 10);
    }
}

CASE(a_reader_that_was_only_busy_moves_again, FAST | ONE_ROLE)
{
    FAR(give, LOAD);
    sleep_us(2500000);
    TAKE(fd, LOAD);
    warm_up(fd);
}

static int raw_set;

static void register_unseen(int fd)
{
    OK(RAW(SYS_epoll_ctl, raw_set, EPOLL_CTL_ADD, fd, (long)&(struct epoll_event){.events = EPOLLIN}));
}

/* As Rust's smol does. */
CASE(an_event_loop_of_raw_calls_is_never_kept_waiting, UNCONNECTED | OPEN)
{
    raw_set = OK(RAW(SYS_epoll_create1, 0));
    int port = (int)FAR(listen, NATIVE);
    union address address = far_address(NATIVE, port);
    begin_connection();
    current_end()->fd = fd = OK(socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0));
    register_unseen(fd);
    EXPECT_TRUE(!connect(fd, &address.any, address_size(&address)) || errno == EINPROGRESS);
    FAR(accept, 0);
    for (int round = 0; round < 200; round++) {
        FAR(give, 1);
        EXPECT(RAW(SYS_epoll_pwait, raw_set, (long)&(struct epoll_event){0}, 1, patience_ms()), 1);
        RECEIVES(read(fd, inbox, 1), 1);
        EXPECT(kernel_received(fd), current_end()->received);
    }
}
