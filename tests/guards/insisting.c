/* The near end's rule is `sdp`. The far end's is `both`, with the default move_after. */
#include <sys/select.h>

#include "tests/guards/mock.h"

enum style { BLOCKING, POLL, SELECT, EPOLL, BUSY_RECV, BUSY_POLL, BUSY_EPOLL };
enum { REQUEST = 5000 };

static int open_and_send_early(void)
{
    capture_log();
    int fd = open_connection((struct opening){.cold = true});
    GIVE(fd, REQUEST);
    return fd;
}

static void await_readable(int fd, long style)
{
    int set = style == EPOLL || style == BUSY_EPOLL ? epoll_with(fd, EPOLLIN) : -1;
    fd_set readable;
    FD_ZERO(&readable);
    FD_SET(fd, &readable);
    if (style == POLL)
        EXPECT(poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1), 1);
    else if (style == SELECT)
        EXPECT(select(fd + 1, &readable, NULL, NULL, NULL), 1);
    else if (style == EPOLL)
        EXPECT(epoll_events(set, fd, -1), EPOLLIN);
    else if (style == BUSY_RECV)
        AWAIT(recv(fd, inbox, 1, MSG_DONTWAIT | MSG_PEEK) == 1);
    else if (style == BUSY_POLL)
        AWAIT(events_now(fd, POLLIN));
    else if (style == BUSY_EPOLL)
        AWAIT(epoll_events(set, fd, 0));
}

/* Returns what TCP has carried here. */
FAR_STEP(take_request)
{
    await_readable(fd, argument);
    TAKE(fd, REQUEST);
    return kernel_received(fd);
}

BODY(meet_a_quiet_peer)
{
    fd = open_and_send_early();
    EXPECT(FAR(take_request, variant), 0);
    warm_up(fd);
    EXPECT(count_logged("reset"), 0);
}
ROW(peer_blocks, UNCONNECTED | FAST, meet_a_quiet_peer, BLOCKING)
ROW(peer_polls, UNCONNECTED | FAST, meet_a_quiet_peer, POLL)
ROW(peer_selects, UNCONNECTED | FAST, meet_a_quiet_peer, SELECT)
ROW(peer_epolls, UNCONNECTED | FAST, meet_a_quiet_peer, EPOLL)
ROW(peer_never_sleeps_in_recv, UNCONNECTED | FAST, meet_a_quiet_peer, BUSY_RECV)
ROW(peer_never_sleeps_in_poll, UNCONNECTED | FAST, meet_a_quiet_peer, BUSY_POLL)
ROW(peer_never_sleeps_in_epoll, UNCONNECTED | FAST, meet_a_quiet_peer, BUSY_EPOLL)

/* The first connection is moved and always readable, so the loop never sleeps. */
FAR_STEP(take_request_in_a_busy_loop)
{
    struct epoll_event events[2];
    int set = epoll_with(side->ends[0].fd, EPOLLIN);
    OK(epoll_change(set, EPOLL_CTL_ADD, fd, EPOLLIN));
    AWAIT(epoll_wait(set, events, 2, -1) == 2);
    return far_take_request(fd, BLOCKING);
}

CASE(peer_is_busy_with_another, FAST)
{
    GIVE(fd, 1);
    fd = open_and_send_early();
    EXPECT(FAR(take_request_in_a_busy_loop, 0), 0);
    warm_up(fd);
}

FAR_STEP(greet_and_take_request)
{
    GIVE(fd, 10);
    return far_take_request(fd, BLOCKING);
}

CASE(peer_speaks_first, UNCONNECTED | FAST)
{
    fd = open_connection((struct opening){.cold = true});
    FAR_START(greet_and_take_request, 0);
    TAKE(fd, 10);
    GIVE(fd, REQUEST);
    EXPECT(FAR_FINISH(), 0);
    warm_up(fd);
}

CASE(early_sends_outgrow_the_buffer, UNCONNECTED | FAST)
{
    fd = open_connection((struct opening){.cold = true});
    EXPECT_RANGE(fill(fd), 128 * KIB, TOO_MUCH);
    FAR_START(take, current_end()->sent + MIB);
    GIVE(fd, MIB);
    FAR_FINISH();
    warm_up(fd);
    EXPECT(current_end()->kernel_far, 0);
}

CASE(close_after_early_sends, UNCONNECTED | ENDS)
{
    OK(close(open_and_send_early()));
    EXPECT(FAR(take_to_end, 0), REQUEST);
}

CASE(shutdown_after_early_sends, UNCONNECTED | ENDS)
{
    fd = open_and_send_early();
    OK(shutdown(fd, SHUT_WR));
    EXPECT_ERROR(send(fd, "", 1, MSG_NOSIGNAL), EPIPE);
    EXPECT(FAR(take_to_end, 0), REQUEST);
    FAR(give, 10);
    TAKE(fd, 10);
}

CASE(exit_after_early_sends, UNCONNECTED | ENDS)
{
    int connected[2];
    OK(pipe(connected));
    pid_t writer = OK(fork());
    if (!writer) {
        open_and_send_early();
        EXPECT(write(connected[1], "", 1), 1);
        exit(0);
    }
    EXPECT(read(connected[0], inbox, 1), 1);
    EXPECT(FAR(take_to_end, 0), REQUEST);
    expect_success(writer);
}

FAR_STEP(serve_in_a_child)
{
    pid_t child = OK(fork());
    if (!child) {
        TAKE(fd, REQUEST);
        GIVE(fd, REQUEST);
        exit(0);
    }
    OK(close(fd));
    expect_success(child);
    return 0;
}

CASE(peer_forks_at_once, UNCONNECTED | ENDS)
{
    fd = open_and_send_early();
    FAR_START(serve_in_a_child, 0);
    TAKE(fd, REQUEST);
    EXPECT(take_rest(fd), 0);
    FAR_FINISH();
    EXPECT_TRUE(count_logged("moved to shm"));
}

/* As a forking server does. The connection must end up moved, in the child. */
BODY(fork_at_once)
{
    fd = open_connection((struct opening){.cold = true});
    if (variant)
        GIVE(fd, REQUEST);
    pid_t child = OK(fork());
    if (!child) {
        FAR_START(take, REQUEST);
        if (!variant)
            GIVE(fd, REQUEST);
        FAR_FINISH();
        warm_up(fd);
        exit(0);
    }
    OK(close(fd));
    expect_success(child);
}
ROW(forks_at_once, UNCONNECTED | ENDS, fork_at_once, false)
ROW(forks_after_early_sends, UNCONNECTED | ENDS, fork_at_once, true)

enum ending { WAITS, SHUTS_DOWN, CLOSES };

/* Run these with a short move_deadline_ms. */
BODY(meet_a_plain_peer)
{
    int peer;
    capture_log();
    fd = connect_to_raw_end(&peer);
    GIVE(fd, REQUEST);
    if (variant == SHUTS_DOWN)
        OK(shutdown(fd, SHUT_WR));
    if (variant == CLOSES)
        OK(close(fd));
    else
        EXPECT_ERROR(receive_byte(fd), ECONNRESET);
    EXPECT(RAW(SYS_read, peer, (long)inbox, 1), -ECONNRESET);
    AWAIT(count_logged("reset (no-peer)"));
    if (variant != CLOSES)
        OK(close(fd));
    EXPECT(count_logged("\n"), 1);
}
ROW(plain_peer_is_reset, UNCONNECTED | ENDS, meet_a_plain_peer, WAITS)
ROW(plain_peer_is_reset_after_shutdown, UNCONNECTED | ENDS, meet_a_plain_peer, SHUTS_DOWN)
ROW(plain_peer_is_reset_after_close, UNCONNECTED | ENDS, meet_a_plain_peer, CLOSES)

CASE(plain_peer_is_never_heard, UNCONNECTED | ENDS)
{
    int peer;
    fd = connect_to_raw_end(&peer);
    EXPECT_TRUE(raw_send_all(peer, "SET", 3));
    EXPECT(events_soon(fd, POLLIN) & POLLERR, POLLERR);
    EXPECT_ERROR(receive_byte(fd), ECONNRESET);
}

CASE(plain_peer_that_has_closed_fails_a_send_as_on_tcp, UNCONNECTED | ENDS)
{
    int peer;
    fd = connect_to_raw_end(&peer);
    OK(RAW(SYS_close, peer));
    EXPECT(receive_byte(fd), 0);
    while (send(fd, inbox, KIB, MSG_DONTWAIT | MSG_NOSIGNAL) > 0)
        continue;
    EXPECT(errno, EPIPE);
}
