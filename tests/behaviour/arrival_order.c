/* The order of epoll_wait's events. Connections are named by digits, and an order by a string of them. */
#include "tests/support/tools.h"

enum { CONNECTIONS = 4, PIPE = CONNECTIONS };

static const char *const orders[] = {"0123", "3210", "1302", "2031", "0213", "3120"};

static int fd_of(int index)
{
    return side->ends[index].fd;
}

static void control(int set, int operation, int index, uint32_t events)
{
    OK(epoll_ctl(set, operation, fd_of(index), &(struct epoll_event){events, {.u32 = (uint32_t)index}}));
}

static void open_all(void)
{
    while (side->connection_count < CONNECTIONS)
        open_connection((struct opening){0});
}

static int set_of_all(uint32_t events)
{
    int set = OK(epoll_create1(0));
    open_all();
    for (int i = 0; i < CONNECTIONS; i++)
        control(set, EPOLL_CTL_ADD, i, events);
    return set;
}

static int unread(int fd)
{
    int count;
    OK(ioctl(fd, FIONREAD, &count));
    return count;
}

/* Not by poll, which would arm the connections. */
static void arrive_in_order(const char *order, long size)
{
    for (; *order; order++) {
        use_connection(*order - '0');
        int before = unread(current_end()->fd);
        FAR(give, size);
        AWAIT(unread(current_end()->fd) == before + size);
    }
}

static void drain(const char *names)
{
    for (; *names; names++) {
        use_connection(*names - '0');
        TAKE(current_end()->fd, unread(current_end()->fd));
    }
}

static void expect_order(int set, int capacity, int timeout, const char *wanted)
{
    struct epoll_event events[8];
    char got[COUNT_OF(events) + 1] = "";
    for (int i = epoll_wait(set, events, capacity, timeout) - 1; i >= 0; i--)
        got[i] = (char)('0' + events[i].data.u32);
    if (strcmp(got, wanted) != 0)
        fail("epoll_wait reported \"%s\", not \"%s\"", got, wanted);
}
#define EXPECT_ORDER(set, capacity, wanted) (HERE, expect_order(set, capacity, 0, wanted))

static void prove_all_on_path(void)
{
    for (int i = 0; i < CONNECTIONS; i++) {
        use_connection(i);
        prove_still_on_path(fd_of(i));
    }
}

/* The library arms idle connections before it sleeps, and polls them while calls follow each other closely. */
static void let_be_armed(int set)
{
    expect_order(set, 8, 2, "");
}

static void let_be_polled(int set, const char *names, uint32_t events)
{
    EXPECT_ORDER(set, 8, "");
    for (; *names; names++)
        control(set, EPOLL_CTL_MOD, *names - '0', events);
    EXPECT_ORDER(set, 8, "");
}

BODY(follows_arrival)
{
    uint32_t events = EPOLLIN | (uint32_t)variant;
    int set = set_of_all(events);
    const char *const polled[] = {"", "02", "0123"};
    for (size_t i = 0; i < COUNT_OF(orders) * COUNT_OF(polled); i++) {
        const char *order = orders[i % COUNT_OF(orders)];
        for (int index = 0; events & EPOLLONESHOT && index < CONNECTIONS; index++)
            control(set, EPOLL_CTL_MOD, index, events);
        let_be_armed(set);
        let_be_polled(set, polled[i / COUNT_OF(orders)], events);
        arrive_in_order(order, i % 2 ? 1 : 3000);
        arrive_in_order("20", 1); /* only the first arrival counts */
        EXPECT_ORDER(set, 8, order);
        drain(order);
    }
    prove_all_on_path();
}
ROW(level_triggered, FAST, follows_arrival, 0)
ROW(edge_triggered, FAST, follows_arrival, EPOLLET)
ROW(one_shot, FAST, follows_arrival, EPOLLONESHOT)

CASE(edges_behind_unread_bytes, FAST)
{
    int set = set_of_all(EPOLLIN | EPOLLET);
    for (size_t i = 0; i < COUNT_OF(orders); i++) {
        arrive_in_order(orders[i], 1);
        EXPECT_ORDER(set, 8, orders[i]);
    }
    drain("0123");
    prove_all_on_path();
}

CASE(what_stays_ready_goes_to_the_back, FAST)
{
    int set = set_of_all(EPOLLIN);
    arrive_in_order("203", 1);
    EXPECT_ORDER(set, 1, "2");
    arrive_in_order("1", 1);
    EXPECT_ORDER(set, 2, "03");
    EXPECT_ORDER(set, 8, "2103");
    drain("1");
    EXPECT_ORDER(set, 2, "20");
    EXPECT_ORDER(set, 8, "320");
    drain("0123");
    prove_all_on_path();
}

CASE(short_array_leaves_the_later_edges, FAST)
{
    int set = set_of_all(EPOLLIN | EPOLLET);
    arrive_in_order("312", 1);
    EXPECT_ORDER(set, 1, "3");
    arrive_in_order("031", 1);
    EXPECT_ORDER(set, 2, "12");
    EXPECT_ORDER(set, 2, "03");
    EXPECT_ORDER(set, 2, "");
    drain("0123");
    prove_all_on_path();
}

CASE(what_was_there_counts_from_epoll_ctl, FAST)
{
    int set = set_of_all(EPOLLIN);
    let_be_armed(set);
    control(set, EPOLL_CTL_DEL, 0, 0);
    arrive_in_order("03", 1);
    control(set, EPOLL_CTL_MOD, 2, EPOLLOUT);
    control(set, EPOLL_CTL_ADD, 0, EPOLLIN);
    arrive_in_order("1", 1);
    control(set, EPOLL_CTL_MOD, 3, EPOLLIN | EPOLLOUT); /* it keeps its place */
    EXPECT_ORDER(set, 8, "3201");
    drain("013");
    prove_all_on_path();
}

BODY(end_of_file_has_its_place)
{
    int set = set_of_all(EPOLLIN);
    prove_all_on_path();
    let_be_armed(set);
    arrive_in_order(variant ? "" : "21", 1);
    use_connection(0);
    FAR(close, 0);
    EXPECT(recv(fd, inbox, 1, MSG_PEEK), 0);
    arrive_in_order(variant ? "21" : "", 1);
    EXPECT_ORDER(set, 8, variant ? "021" : "210");
}
ROW(end_of_file_after_bytes, ENDS, end_of_file_has_its_place, false)
ROW(end_of_file_before_bytes, ENDS, end_of_file_has_its_place, true)

CASE(among_kernel_descriptors, FAST)
{
    int set = set_of_all(EPOLLIN), ends[2];
    OK(pipe(ends));
    OK(epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {.u32 = PIPE}}));
    for (int round = 0; round < 4; round++) {
        bool pipe_is_first = round % 2, is_short = round / 2;
        let_be_armed(set);
        arrive_in_order(pipe_is_first ? "" : "21", 1);
        EXPECT(write(ends[1], "", 1), 1);
        arrive_in_order(pipe_is_first ? "21" : "", 1);
        if (is_short)
            EXPECT_ORDER(set, 1, pipe_is_first ? "4" : "2");
        else
            EXPECT_ORDER(set, 8, pipe_is_first ? "421" : "214");
        EXPECT(read(ends[0], inbox, 1), 1);
        drain("12");
    }
    prove_all_on_path();
}

static bool byte_bypasses_tcp(int from, int to)
{
    long before = kernel_received(to);
    EXPECT(write(from, "", 1), 1);
    EXPECT(read(to, inbox, 1), 1);
    return kernel_received(to) == before;
}

/* One more connection, whose writer is this process and not the far side. */
CASE(writers_in_different_processes, FAST | ONE_HOST)
{
    int port, listener = open_listener(NATIVE, &port), set = set_of_all(EPOLLIN);
    union address address = near_address(NATIVE, port);
    int writer = OK(socket(address.any.sa_family, SOCK_STREAM, 0));
    OK(connect(writer, &address.any, address_size(&address)));
    set_option(writer, IPPROTO_TCP, TCP_NODELAY, 1);
    int reader = OK(accept(listener, NULL, NULL));
    AWAIT(byte_bypasses_tcp(writer, reader) == (job.path != PATH_TCP));
    long on_tcp = kernel_received(reader);
    OK(epoll_ctl(set, EPOLL_CTL_ADD, reader, &(struct epoll_event){EPOLLIN, {.u32 = CONNECTIONS}}));
    let_be_polled(set, "0123", EPOLLIN);
    arrive_in_order("31", 1);
    EXPECT(write(writer, "", 1), 1);
    AWAIT(unread(reader) == 1);
    arrive_in_order("0", 1);
    EXPECT_ORDER(set, 8, "3140");
    EXPECT(kernel_received(reader) - on_tcp, job.path == PATH_TCP);
    drain("013");
    prove_all_on_path();
}
