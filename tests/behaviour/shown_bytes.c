/* Once a peek or FIONREAD has shown bytes, every wait reports them, although their wake-up may still be on its way. */
#include "tests/support/tools.h"

enum { BY_PEEK = 1, BY_POLL = 2, EDGES = 4 };
enum { ROUNDS = 40, LONG_ARRAY = 256 };

static bool shows_bytes(int fd, long variant)
{
    return (variant & BY_PEEK ? recv(fd, inbox, 1, MSG_PEEK | MSG_DONTWAIT) : unread_bytes(fd)) > 0;
}

/* In a long array, as in an epoll set, the library does not look at an idle socket until it is woken. */
static int poll_in_long_array(int fd, int timeout)
{
    struct pollfd entries[LONG_ARRAY] = {{fd, POLLIN, 0}};
    for (int i = 1; i < LONG_ARRAY; i++)
        entries[i].fd = -1;
    return poll(entries, LONG_ARRAY, timeout);
}

static int count_ready(int set, int fd, int timeout)
{
    return set < 0 ? poll_in_long_array(fd, timeout) : epoll_wait(set, &(struct epoll_event){0}, 1, timeout);
}

BODY(are_reported)
{
    int set = variant & BY_POLL ? -1 : epoll_with(fd, variant & EDGES ? EPOLLIN | EPOLLET : EPOLLIN);
    for (int round = 0; round < ROUNDS; round++) {
        EXPECT(count_ready(set, fd, 2), 0);
        FAR_START(give, 1);
        while (!shows_bytes(fd, variant)) /* a sleep would let the wake-up come first */
            continue;
        EXPECT(count_ready(set, fd, 0), 1);
        FAR_FINISH();
        EXPECT(shows_bytes(fd, variant), true);
        EXPECT(count_ready(set, fd, 0), !(variant & EDGES));
        TAKE(fd, 1);
    }
}
ROW(by_fionread_to_epoll, FAST, are_reported, 0)
ROW(by_peek_to_epoll_as_one_edge, FAST, are_reported, BY_PEEK | EDGES)
ROW(by_fionread_to_poll, FAST, are_reported, BY_POLL)
