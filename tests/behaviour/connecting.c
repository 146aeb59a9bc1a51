/* Ways to connect and accept, address families, and both ends in one process. */
#include "tests/support/tools.h"

static int new_socket(int flags)
{
    return OK(socket(near_address(NATIVE, 0).any.sa_family, SOCK_STREAM | flags, IPPROTO_TCP));
}

static int connect_to(int fd, union address address)
{
    return connect(fd, &address.any, address_size(&address));
}

static union address far_listener(void)
{
    begin_connection();
    return far_address(NATIVE, (int)FAR(listen, NATIVE));
}

static union address name_of(int fd, bool peer)
{
    union address address = {.v6 = {0}};
    socklen_t size = sizeof address;
    OK(peer ? getpeername(fd, &address.any, &size) : getsockname(fd, &address.any, &size));
    EXPECT(size, address_size(&address));
    return address;
}

static bool same(union address one, union address other)
{
    return memcmp(&one, &other, address_size(&one)) == 0;
}

FAR_STEP(port)
{
    union address address = name_of(fd, argument);
    return port_of(&address);
}

#define FAMILIES(near, far) ((near) << 4 | (far))

BODY(use_families)
{
    struct opening how = {.near_family = (enum family)(variant >> 4), .far_family = (enum family)(variant & 15)};
    fd = open_connection(how);
    EXPECT_TRUE(same(name_of(fd, true), far_address(how.near_family, (int)FAR(port, false))));
    EXPECT_TRUE(same(name_of(fd, false), near_address(how.near_family, (int)FAR(port, true))));
    GIVE(fd, 20000);
    FAR(take, 20000);
}
ROW(addresses_are_tcps, UNCONNECTED | FAST, use_families, FAMILIES(NATIVE, NATIVE))
ROW(ipv6, UNCONNECTED | ONE_HOST | FAST, use_families, FAMILIES(LOOPBACK6, LOOPBACK6))
ROW(v4_mapped_at_one_end, UNCONNECTED | FAST, use_families, FAMILIES(V4_MAPPED, NATIVE))
ROW(v4_mapped_at_both_ends, UNCONNECTED | FAST, use_families, FAMILIES(V4_MAPPED, V4_MAPPED))

CASE(nonblocking_connect, UNCONNECTED | ONE_ROLE | FAST)
{
    union address address = far_listener();
    fd = new_socket(SOCK_NONBLOCK | SOCK_CLOEXEC);
    EXPECT_ERROR(connect_to(fd, address), EINPROGRESS);
    EXPECT(events_soon(fd, POLLOUT), POLLOUT);
    EXPECT(get_option(fd, SOL_SOCKET, SO_ERROR), 0);
    FAR(accept, 0);
    warm_up(fd);
    EXPECT_ERROR(read(fd, inbox, 1), EAGAIN);
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
}

CASE(connecting_again_is_refused, FAST)
{
    EXPECT_ERROR(connect_to(fd, name_of(fd, true)), EISCONN);
    EXPECT_ERROR(listen(fd, 1), EINVAL);
    EXPECT_ERROR(accept(fd, NULL, NULL), EINVAL);
}

CASE(connect_after_a_refusal, UNCONNECTED | ONE_ROLE | FAST)
{
    union address deaf = near_address(NATIVE, 0);
    int holder = new_socket(0);
    OK(bind(holder, &deaf.any, address_size(&deaf)));
    fd = new_socket(0);
    EXPECT_ERROR(connect_to(fd, name_of(holder, false)), ECONNREFUSED);
    OK(connect_to(fd, far_listener()));
    FAR(accept, 0);
    warm_up(fd);
}

CASE(connect_after_disconnecting, ONE_ROLE | OPEN)
{
    OK(connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)));
    OK(connect_to(fd, far_listener()));
    FAR(accept, 0);
    current_end()->fd = fd;
}

CASE(unconnected_socket, UNCONNECTED | ONE_ROLE | ENDS)
{
    fd = new_socket(0);
    EXPECT_ERROR(read(fd, inbox, 1), ENOTCONN);
    EXPECT_ERROR(send(fd, inbox, 1, MSG_NOSIGNAL), EPIPE);
    EXPECT(events_now(fd, POLLIN | POLLOUT), POLLOUT | POLLHUP);
    EXPECT_ERROR(shutdown(fd, SHUT_WR), ENOTCONN);
}

CASE(sending_before_accept, UNCONNECTED | ONE_ROLE | FAST)
{
    fd = new_socket(0);
    OK(connect_to(fd, far_listener()));
    for (int i = 0; i < 100; i++)
        GIVE(fd, 100);
    FAR(accept, 0);
    FAR(take, 100 * 100);
    warm_up(fd);
}

CASE(closing_before_accept, UNCONNECTED | ONE_ROLE | ENDS)
{
    fd = new_socket(0);
    OK(connect_to(fd, far_listener()));
    GIVE(fd, 1000);
    OK(close(fd));
    FAR(accept, 0);
    EXPECT(FAR(take_to_end, 0), 1000);
}

CASE(bound_and_duplicated_before_connect, UNCONNECTED | ONE_ROLE | FAST)
{
    union address own = near_address(NATIVE, 0);
    fd = new_socket(0);
    int copy = OK(dup(fd));
    OK(bind(fd, &own.any, address_size(&own)));
    OK(connect_to(fd, far_listener()));
    FAR(accept, 0);
    warm_up(copy);
    prove_still_on_path(fd);
}

CASE(accept4_flags_and_address, UNCONNECTED | ONE_ROLE | FAST)
{
    int port;
    union address peer = {.v6 = {0}};
    int listener = open_listener(NATIVE, &port);
    begin_connection();
    FAR(connect, port);
    fd = OK(accept4(listener, &peer.any, &(socklen_t){sizeof peer}, SOCK_NONBLOCK | SOCK_CLOEXEC));
    warm_up(fd);
    EXPECT_TRUE(same(peer, name_of(fd, true)));
    EXPECT_ERROR(read(fd, inbox, 1), EAGAIN);
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
}

CASE(accepted_socket_does_not_inherit_nonblocking, UNCONNECTED | ONE_ROLE | FAST)
{
    int port;
    int listener = open_listener(NATIVE, &port);
    set_nonblocking(listener, true);
    EXPECT_ERROR(accept(listener, NULL, NULL), EAGAIN);
    begin_connection();
    FAR(connect, port);
    EXPECT(events_soon(listener, POLLIN), POLLIN);
    fd = OK(accept(listener, NULL, NULL));
    warm_up(fd);
    FAR_START(give_soon, 1);
    RECEIVES(read(fd, inbox, 1), 1);
    FAR_FINISH();
}

static long accept_one(int listener)
{
    return accept(listener, NULL, NULL);
}

CASE(shutdown_wakes_accept, FAST)
{
    int port;
    struct task acceptor;
    int listener = open_listener(NATIVE, &port);
    start_blocked_task(&acceptor, accept_one, listener);
    OK(shutdown(listener, SHUT_RDWR));
    EXPECT_ERROR(finish_task(&acceptor), EINVAL);
}

/* Each close races with the move that the connection has just begun. */
CASE(many_short_connections, UNCONNECTED | ENDS)
{
    for (int i = 0; i < 30; i++) {
        fd = open_connection((struct opening){.cold = true});
        sleep_us(random_below(300));
        GIVE(fd, 100);
        OK(close(fd));
        EXPECT(FAR(take_to_end, 0), 100);
        FAR(close, 0);
    }
    open_connection((struct opening){0});
}

static bool crossing_is_on_path(int from, int to)
{
    char byte = 0;
    long before = kernel_received(to);
    EXPECT(write(from, "x", 1), 1);
    EXPECT(read(to, &byte, 1), 1);
    EXPECT(byte, 'x');
    return kernel_received(to) - before == (job.path == PATH_TCP);
}

static void open_pair(int ends[2])
{
    int port;
    int listener = open_listener(NATIVE, &port);
    ends[0] = new_socket(0);
    OK(connect_to(ends[0], near_address(NATIVE, port)));
    ends[1] = OK(accept(listener, NULL, NULL));
    AWAIT(crossing_is_on_path(ends[0], ends[1]) + crossing_is_on_path(ends[1], ends[0]) == 2);
}

CASE(both_ends_in_one_thread, UNCONNECTED | ONE_ROLE | ONE_HOST | ENDS)
{
    int ends[2];
    open_pair(ends);
    int set = epoll_with(ends[1], EPOLLIN);
    long count = fill(ends[0]);
    EXPECT(epoll_events(set, ends[1], patience_ms()), EPOLLIN);
    OK(close(ends[0]));
    side->is_near = false; /* to expect the near side's bytes */
    EXPECT(take_rest(ends[1]), 0);
    side->is_near = true;
    EXPECT(current_end()->received, count);
}

static long use_own_pair(int rounds)
{
    int ends[2];
    open_pair(ends);
    for (int i = 0; i < rounds; i++)
        EXPECT_TRUE(crossing_is_on_path(ends[i % 2], ends[1 - i % 2]));
    return 0;
}

CASE(threads_race_on_the_first_call, UNCONNECTED | ONE_ROLE | ONE_HOST | ENDS)
{
    struct task tasks[6];
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        start_task(&tasks[i], use_own_pair, 50);
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        finish_task(&tasks[i]);
}

CASE(both_ends_in_two_threads, UNCONNECTED | ONE_ROLE | ONE_HOST | ENDS)
{
    int ends[2];
    struct task reader;
    open_pair(ends);
    start_blocked_task(&reader, receive_byte, ends[1]);
    EXPECT(write(ends[0], "x", 1), 1);
    EXPECT(finish_task(&reader), 1);
    EXPECT_TRUE(crossing_is_on_path(ends[0], ends[1]));
}

CASE(socket_connected_to_itself, UNCONNECTED | ONE_ROLE | ENDS)
{
    union address own = near_address(NATIVE, 0);
    fd = new_socket(0);
    OK(bind(fd, &own.any, address_size(&own)));
    OK(connect_to(fd, name_of(fd, false)));
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    for (int i = 0; i < 50; i++) {
        SENDS(write(fd, outgoing(10), 10), 10);
        check_echo(inbox, EXPECT(recv(fd, inbox, 10, MSG_WAITALL), 10));
        sleep_us(100);
    }
}
