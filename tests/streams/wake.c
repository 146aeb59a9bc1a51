/* `rounds` ping-pongs whose answers come about when the other end gives up spinning. No wait has a timeout,
 * so a lost wake-up is a stall. */
#include "tests/support/tools.h"

enum style { BLOCKING, POLL, EPOLL_LEVEL, EPOLL_EDGE };

static void dawdle(void)
{
    if (random_below(4) != 0)
        return;
    for (long end = now_us() + random_below(8); now_us() < end;)
        continue;
}

static long play(int fd, long style)
{
    int set = style < EPOLL_LEVEL ? -1 : epoll_with(fd, style == EPOLL_EDGE ? EPOLLIN | EPOLLET : EPOLLIN);
    for (long turn = !side->is_near, end = turn + 2 * job.rounds; turn < end; turn++) {
        dawdle();
        if (turn % 2 == 0) {
            SENDS(write(fd, outgoing(1), 1), 1);
            continue;
        }
        if (style == POLL)
            EXPECT(poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1), 1);
        else if (style != BLOCKING)
            EXPECT(epoll_events(set, fd, -1), EPOLLIN);
        RECEIVES(recv(fd, inbox, 2, style == BLOCKING ? 0 : MSG_DONTWAIT), 1);
    }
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
    int set = variant == EPOLL_EDGE ? epoll_with(fd, EPOLLOUT | EPOLLET) : -1;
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
