/* Once any call has shown a reset, a send fails. After a half close the kernel answers those calls, and can know of the
 * reset before the library does. */
#include "tests/support/tools.h"

enum witness { BY_POLL, BY_EPOLL, BY_OPTION };

static bool shows_reset(int set, int fd, long witness)
{
    if (witness == BY_POLL)
        return events_now(fd, POLLIN) & POLLERR;
    return witness == BY_EPOLL ? epoll_events(set, fd, 0) & EPOLLERR : get_option(fd, SOL_SOCKET, SO_ERROR) != 0;
}

/* With no word through the ring, as when a process is killed. */
FAR_STEP(disconnect_unseen)
{
    return OK(RAW(SYS_connect, fd, (long)&(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)));
}

BODY(fails_the_next_send)
{
    int set = epoll_with(fd, EPOLLIN);
    FAR(shutdown, SHUT_WR);
    EXPECT(read(fd, inbox, 1), 0);
    GIVE(fd, 1);
    FAR(take, 1);
    FAR_START(disconnect_unseen, 0);
    while (!shows_reset(set, fd, variant)) /* a sleep would let the service thread come first */
        continue;
    EXPECT_ERROR(send(fd, "", 1, MSG_NOSIGNAL), EPIPE);
    FAR_FINISH();
}
ROW(by_poll, ENDS, fails_the_next_send, BY_POLL)
ROW(by_epoll, ENDS, fails_the_next_send, BY_EPOLL)
ROW(by_so_error, ENDS, fails_the_next_send, BY_OPTION)
