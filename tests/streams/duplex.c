/* `rounds` MiB in each direction at once, by a random mix of calls and of sizes from 1 byte to 64 MiB. */
#include <sys/sendfile.h>

#include "tests/support/tools.h"

enum style { BLOCKING_THREADS, NONBLOCKING_THREADS, EDGE_LOOP, STYLE_MASK = 3, COLD = 4, HAND_OVER = 8 };
enum { LARGEST_BITS = 26, WRITER_CHANCE = 10, READER_CHANCE = 20 };

static bool blocking;
static long to_send, to_receive;

static long volume(void)
{
    return job.rounds * MIB;
}

/* Mostly small, or a few calls would use up the volume. */
static long next_size(long left)
{
    long size = random_size(random_below(256) == 0 ? LARGEST_BITS : 17);
    return size < left ? size : left;
}

static long send_somehow(int fd, char *data, long size)
{
    long cut = random_below(size + 1);
    struct iovec parts[] = {{data, (size_t)cut}, {data + cut, (size_t)(size - cut)}};
    switch (random_below(blocking && size <= MIB ? 5 : 4)) {
    case 0:
        return write(fd, data, (size_t)size);
    case 1:
        return send(fd, data, (size_t)size, MSG_NOSIGNAL);
    case 2:
        return writev(fd, parts, 2);
    case 3:
        return sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
    default:
        break;
    }
    int file = outgoing_file(size);
    long count = sendfile(fd, file, NULL, (size_t)size);
    OK(close(file));
    return count;
}

static long receive_somehow(int fd, char *data, long size)
{
    long cut = random_below(size + 1);
    struct iovec parts[] = {{data, (size_t)cut}, {data + cut, (size_t)(size - cut)}};
    switch (random_below(5)) {
    case 0:
        return read(fd, data, (size_t)size);
    case 1:
        return readv(fd, parts, 2);
    case 2:
        return recvmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
    case 3:
        return blocking ? EXPECT(recv(fd, data, (size_t)size, MSG_WAITALL), size) : recv(fd, data, (size_t)size, 0);
    default:
        break;
    }
    long peeked = recv(fd, data, (size_t)size, MSG_PEEK);
    if (peeked <= 0)
        return peeked;
    check_peeked(data, peeked);
    EXPECT_RANGE(unread_bytes(fd), peeked, INT32_MAX);
    memset(data, 0, (size_t)peeked);
    return EXPECT_RANGE(recv(fd, data, (size_t)size, 0), peeked, size);
}

/* Each returns false at EAGAIN. */
static bool send_some(int fd)
{
    static char *data;
    static long size;
    static bool sent_the_largest;
    if (size == 0) {
        size = next_size(to_send);
        if (!sent_the_largest && to_send <= volume() * 3 / 4) {
            size = to_send / 2 < 1L << LARGEST_BITS ? to_send / 2 + 1 : 1L << LARGEST_BITS;
            sent_the_largest = true;
        }
        data = outgoing(size);
    }
    long count = send_somehow(fd, data, size);
    if (count < 0 && errno == EAGAIN && !blocking)
        return false;
    count_sent(EXPECT_RANGE(count, blocking ? size : 1, size));
    data += count;
    size -= count;
    to_send -= count;
    return true;
}

static bool receive_some(int fd)
{
    static char data[1 << LARGEST_BITS];
    long size = next_size(to_receive);
    long count = receive_somehow(fd, data, size);
    if (count < 0 && errno == EAGAIN && !blocking)
        return false;
    to_receive -= check_received(data, EXPECT_RANGE(count, 1, size));
    return true;
}

static long send_all(int fd)
{
    seed_random(WRITER_CHANCE + side->is_near);
    while (to_send > 0)
        if (!send_some(fd))
            EXPECT(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1), 1);
    return 0;
}

static long receive_all(int fd)
{
    seed_random(READER_CHANCE + side->is_near);
    while (to_receive > 0)
        if (!receive_some(fd))
            EXPECT(poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1), 1);
    return 0;
}

static void run_edge_loop(int fd)
{
    int set = epoll_with(fd, EPOLLIN | EPOLLOUT | EPOLLET);
    uint32_t ready = 0;
    while (to_send > 0 || to_receive > 0) {
        if (!ready)
            ready = epoll_events(set, fd, -1);
        EXPECT(ready & ~(uint32_t)(EPOLLIN | EPOLLOUT), 0);
        if (ready & EPOLLOUT && (to_send == 0 || !send_some(fd)))
            ready &= ~(uint32_t)EPOLLOUT;
        if (ready & EPOLLIN && (to_receive == 0 || !receive_some(fd)))
            ready &= ~(uint32_t)EPOLLIN;
    }
}

/* Returns how many of the incoming bytes TCP carried. */
static long exchange(int fd, long style)
{
    long before = kernel_received(fd);
    blocking = (style & STYLE_MASK) == BLOCKING_THREADS;
    to_send = to_receive = volume();
    set_nonblocking(fd, !blocking);
    if ((style & STYLE_MASK) == EDGE_LOOP) {
        run_edge_loop(fd);
    } else {
        struct task writer, reader;
        start_task(&writer, send_all, fd);
        start_task(&reader, receive_all, fd);
        if (style & HAND_OVER && side->is_near) {
            long moment = random_below(volume());
            while (current_end()->received < moment)
                sleep_us(100);
            EXPECT_TRUE(fdopen(dup(fd), "w"));
        }
        finish_task(&writer);
        finish_task(&reader);
    }
    return kernel_received(fd) - before;
}

FAR_STEP(exchange)
{
    return exchange(fd, argument);
}

BODY(both_ways)
{
    fd = open_connection((struct opening){.cold = variant & COLD});
    bool must_stay_moved = job.path != PATH_TCP && !(variant & (COLD | HAND_OVER));
    if (must_stay_moved)
        read_while_full(fd);
    FAR_START(exchange, variant);
    long by_tcp = exchange(fd, variant);
    by_tcp += FAR_FINISH();
    if (variant & COLD)
        warm_up(fd);
    if (must_stay_moved)
        EXPECT_RANGE(by_tcp, 0, 2 * volume() / 10);
}
ROW(blocking_threads, UNCONNECTED | ONE_ROLE | STALLS, both_ways, BLOCKING_THREADS)
ROW(nonblocking_threads, UNCONNECTED | ONE_ROLE | STALLS, both_ways, NONBLOCKING_THREADS)
ROW(edge_loop, UNCONNECTED | ONE_ROLE | STALLS, both_ways, EDGE_LOOP)
ROW(blocking_threads_through_the_move, UNCONNECTED | ONE_ROLE | FAST, both_ways, BLOCKING_THREADS | COLD)
ROW(edge_loop_through_the_move, UNCONNECTED | ONE_ROLE | FAST, both_ways, EDGE_LOOP | COLD)
ROW(blocking_threads_through_a_return, UNCONNECTED | ONE_ROLE | OPEN, both_ways, BLOCKING_THREADS | HAND_OVER)
ROW(nonblocking_threads_through_a_return, UNCONNECTED | ONE_ROLE | OPEN, both_ways, NONBLOCKING_THREADS | HAND_OVER)

/* Says so by a byte once a whole MiB has bypassed TCP. */
FAR_STEP(take_until_moved)
{
    long before;
    do {
        before = kernel_received(fd);
        TAKE(fd, MIB);
    } while (job.path != PATH_TCP && kernel_received(fd) != before);
    GIVE(fd, 1);
    EXPECT(take_rest(fd), 0);
    return current_end()->received;
}

/* The writer leaves TCP with more queued there than a ring holds. The reader may have it all before it hears so. */
CASE(one_way_bulk_through_the_move, UNCONNECTED | ENDS)
{
    fd = open_connection((struct opening){.cold = true});
    FAR_START(take_until_moved, 0);
    while (!unread_bytes(fd))
        GIVE(fd, MIB);
    TAKE(fd, 1);
    OK(shutdown(fd, SHUT_WR));
    EXPECT(FAR_FINISH(), current_end()->sent);
}

/* Writers that share a socket may interleave anywhere, so each byte names its writer and its place. */
enum { WRITERS = 4, PLACES = 256 / WRITERS };

static long send_own_sequence(int writer)
{
    unsigned char data[4 * KIB];
    seed_random(WRITER_CHANCE + (uint64_t)writer);
    for (long sent = 0, left = volume() / WRITERS; left > 0;) {
        long size = random_size(12);
        size = size < left ? size : left;
        for (long i = 0; i < size; i++)
            data[i] = (unsigned char)((sent++ % (PLACES - 1)) * WRITERS + writer);
        left -= SENDS(write(current_end()->fd, data, (size_t)size), size);
    }
    return 0;
}

FAR_STEP(take_sequences)
{
    long taken[WRITERS] = {0};
    for (long left = volume(); left > 0;) {
        long count = EXPECT_RANGE(read(fd, inbox, sizeof inbox), 1, left);
        for (long i = 0; i < count; i++) {
            unsigned char byte = (unsigned char)inbox[i];
            if (byte / WRITERS != taken[byte % WRITERS]++ % (PLACES - 1))
                fail("writer %d is out of order at its byte %ld", byte % WRITERS, taken[byte % WRITERS] - 1);
        }
        count_skipped(count);
        left -= count;
    }
    return 0;
}

CASE(writers_share_a_socket, ONE_ROLE | STALLS)
{
    struct task writers[WRITERS];
    FAR_START(take_sequences, 0);
    for (int i = 0; i < WRITERS; i++)
        start_task(&writers[i], send_own_sequence, i);
    for (int i = 0; i < WRITERS; i++)
        finish_task(&writers[i]);
    FAR_FINISH();
}
