/* TCP_INQ: recvmsg says how many bytes are left. gRPC reads on only if there are some. */
#include "tests/support/tools.h"

static _Alignas(struct cmsghdr) char control[64];

static struct msghdr receive_with_room(int fd, long size, int flags, size_t room)
{
    struct msghdr message = {.msg_iov = &(struct iovec){inbox, (size_t)size},
                             .msg_iovlen = 1,
                             .msg_control = room ? control : NULL,
                             .msg_controllen = room};
    EXPECT(recvmsg(fd, &message, flags), size);
    if (!(flags & MSG_PEEK))
        check_received(inbox, size);
    message.msg_iov = NULL;
    return message;
}

static int left_after(int fd, long size, int flags)
{
    struct msghdr message = receive_with_room(fd, size, flags, sizeof control);
    const struct cmsghdr *item = (const void *)control;
    EXPECT(message.msg_controllen, CMSG_SPACE(sizeof(int)));
    EXPECT_TRUE(!message.msg_flags && item->cmsg_level == IPPROTO_TCP && item->cmsg_type == TCP_CM_INQ);
    return *(const int *)CMSG_DATA(item);
}

static void ask(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_INQ, 1);
}

static void expect_counts(int fd)
{
    ARRIVE(fd, 10);
    EXPECT(left_after(fd, 4, 0), 6);
    EXPECT(left_after(fd, 4, MSG_PEEK), 6);
    EXPECT(left_after(fd, 6, 0), 0);
}

CASE(set_before_the_move, UNCONNECTED | FAST)
{
    expect_counts(open_connection((struct opening){.prepare = ask}));
}

CASE(turned_on_and_off, FAST)
{
    ARRIVE(fd, 1);
    EXPECT(receive_with_room(fd, 1, 0, sizeof control).msg_controllen, 0);
    ask(fd);
    expect_counts(fd);
    set_option(fd, IPPROTO_TCP, TCP_INQ, 0);
    ARRIVE(fd, 1);
    EXPECT(receive_with_room(fd, 1, 0, sizeof control).msg_controllen, 0);
}

CASE(is_cut_to_the_room, FAST)
{
    ask(fd);
    ARRIVE(fd, CMSG_SPACE(sizeof(int)));
    for (size_t room = 0; room < CMSG_SPACE(sizeof(int)); room++) {
        struct msghdr message = receive_with_room(fd, 1, 0, room);
        EXPECT(message.msg_flags, room < CMSG_LEN(sizeof(int)) ? MSG_CTRUNC : 0);
        EXPECT(message.msg_controllen, room < CMSG_LEN(0) ? 0 : room);
    }
}

/* The bytes and the end may come in one edge, so the reader must hear of the end, or get another edge. */
BODY(reads_to_the_end)
{
    ask(fd);
    int set = epoll_with(fd, EPOLLIN | EPOLLET);
    ARRIVE(fd, 10);
    if (variant)
        FAR(exit, 0);
    else
        FAR(shutdown, SHUT_WR);
    EXPECT_TRUE(epoll_events(set, fd, patience_ms()) & EPOLLIN);
    if (!left_after(fd, 10, 0))
        EXPECT_TRUE(epoll_events(set, fd, patience_ms()) & EPOLLIN);
    EXPECT(take_rest(fd), 0);
    EXPECT(left_after(fd, 0, 0), 1);
}
ROW(end_by_shutdown_counts_as_a_byte, ENDS, reads_to_the_end, false)
ROW(end_by_exit_counts_as_a_byte, ENDS, reads_to_the_end, true)
