/* Options read back as the program set them, whatever the library sets for itself. */
#include "tests/support/tools.h"

enum { BUFFER_SIZE = 50000 };

static void expect_linger(int fd, int on, int seconds)
{
    struct linger linger = {-1, -1};
    OK(getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){sizeof linger}));
    EXPECT(linger.l_onoff, on);
    EXPECT(linger.l_linger, seconds);
}

static const struct {
    int level, name, value;
} options[] = {
    {SOL_SOCKET, SO_KEEPALIVE, 1},           {SOL_SOCKET, SO_REUSEADDR, 1}, {IPPROTO_TCP, TCP_KEEPIDLE, 77},
    {IPPROTO_TCP, TCP_KEEPINTVL, 11},        {IPPROTO_TCP, TCP_KEEPCNT, 4}, {IPPROTO_TCP, TCP_NOTSENT_LOWAT, 20000},
    {IPPROTO_TCP, TCP_USER_TIMEOUT, 500000},
};

static void set_all(int fd)
{
    for (size_t i = 0; i < COUNT_OF(options); i++)
        set_option(fd, options[i].level, options[i].name, options[i].value);
    set_option(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_SIZE);
    set_option(fd, SOL_SOCKET, SO_RCVBUF, BUFFER_SIZE);
    set_linger(fd, 1, 42);
}

static void expect_all(int fd)
{
    for (size_t i = 0; i < COUNT_OF(options); i++)
        EXPECT(get_option(fd, options[i].level, options[i].name), options[i].value);
    EXPECT(get_option(fd, SOL_SOCKET, SO_SNDBUF), 2 * BUFFER_SIZE);
    EXPECT(get_option(fd, SOL_SOCKET, SO_RCVBUF), 2 * BUFFER_SIZE);
    expect_linger(fd, 1, 42);
}

static void expect_defaults(int fd)
{
    int fresh = OK(socket(AF_INET, SOCK_STREAM, 0));
    for (size_t i = 0; i < COUNT_OF(options); i++)
        EXPECT(get_option(fd, options[i].level, options[i].name), get_option(fresh, options[i].level, options[i].name));
    expect_linger(fd, 0, 0);
}

/* Unread bytes make the return resend, for which the library changes options. */
static void force_return(int fd)
{
    GIVE(fd, 30000);
    EXPECT_TRUE(fdopen(dup(fd), "w"));
    FAR(take, 30000);
}

CASE(defaults, FAST)
{
    expect_defaults(fd);
    EXPECT(get_option(fd, SOL_SOCKET, SO_TYPE), SOCK_STREAM);
    EXPECT(get_option(fd, SOL_SOCKET, SO_PROTOCOL), IPPROTO_TCP);
    EXPECT(get_option(fd, SOL_SOCKET, SO_ERROR), 0);
}

CASE(defaults_after_a_return, OPEN)
{
    force_return(fd);
    expect_defaults(fd);
}

CASE(set_before_the_move, UNCONNECTED | FAST)
{
    expect_all(open_connection((struct opening){.prepare = set_all}));
}

CASE(set_after_the_move, FAST)
{
    set_all(fd);
    expect_all(fd);
}

CASE(kept_through_a_return, OPEN)
{
    set_all(fd);
    force_return(fd);
    expect_all(fd);
}

CASE(short_lengths, FAST)
{
    struct linger linger = {-1, -1};
    socklen_t size = sizeof(int);
    OK(getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &size));
    EXPECT_TRUE(size == sizeof(int) && linger.l_onoff == 0 && linger.l_linger == -1);
    EXPECT_ERROR(setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(int)), EINVAL);
    EXPECT_ERROR(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &linger, 1), EINVAL);
    EXPECT_ERROR(setsockopt(fd, SOL_SOCKET, SO_LINGER, NULL, sizeof linger), EFAULT);
    EXPECT_ERROR(setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){0}, sizeof(int)), EINVAL);
    expect_defaults(fd);
}

static void set_short_timeout(int fd)
{
    if (!get_option(fd, SOL_SOCKET, SO_ACCEPTCONN))
        set_timeout(fd, SO_RCVTIMEO, 20);
}

CASE(timeout_set_before_connect, UNCONNECTED | ONE_ROLE | FAST)
{
    fd = open_connection((struct opening){.prepare = set_short_timeout});
    EXPECT_ERROR(read(fd, inbox, 1), EAGAIN);
}

static void set_linger_0(int fd)
{
    set_linger(fd, 1, 0);
}

CASE(linger_0_set_before_the_move_resets, UNCONNECTED | ENDS)
{
    OK(close(open_connection((struct opening){.prepare = set_linger_0})));
    EXPECT(FAR(take_to_reset, 0), 0);
}

static void set_tiny_buffers(int fd)
{
    set_option(fd, SOL_SOCKET, SO_SNDBUF, 4096);
    set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 1);
}

CASE(tiny_send_buffer_loses_nothing_at_close, UNCONNECTED | ENDS)
{
    fd = open_connection((struct opening){.prepare = set_tiny_buffers});
    long count = fill(fd);
    OK(close(fd));
    EXPECT(FAR(take_to_end, 0), count);
}

CASE(nagle_holds_nothing_back_for_good, FAST)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 0);
    for (int i = 0; i < 3; i++)
        GIVE(fd, 1);
    FAR(take, 3);
    EXPECT(get_option(fd, IPPROTO_TCP, TCP_NODELAY), 0);
}
