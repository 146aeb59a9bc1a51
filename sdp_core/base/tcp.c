#include "sdp_core/base/tcp.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include "sdp_core/base/address.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/sys.h"

/* netinet/tcp.h names these, but its tcp_info lacks the byte counts. */
enum { ESTABLISHED = 1, SYN_SENT, SYN_RECV, FIN_WAIT1, FIN_WAIT2, CLOSE_WAIT = 8 };
enum { REREADS = 64 };
/* tcpi_snd_wnd, which came with Linux 5.4 and which older headers lack. */
enum { SEND_WINDOW_OFFSET = 228 };
#define LOOPBACK_TIME (200 * MILLISECOND)

static struct tcp_info info_of(int fd)
{
    struct tcp_info info = {0};
    SYS(getsockopt, fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info;
}

static uint64_t queued(int fd, unsigned long request)
{
    int count = 0;
    SYS(ioctl, fd, request, &count);
    return (uint64_t)count;
}

static bool can_write(const struct tcp_info *info)
{
    return info->tcpi_state == ESTABLISHED || info->tcpi_state == CLOSE_WAIT;
}

static bool can_read(const struct tcp_info *info)
{
    return info->tcpi_state == ESTABLISHED || info->tcpi_state == FIN_WAIT1 || info->tcpi_state == FIN_WAIT2;
}

enum tcp_phase tcp_phase(int fd)
{
    struct tcp_info info = info_of(fd);
    if (info.tcpi_state == SYN_SENT || info.tcpi_state == SYN_RECV)
        return TCP_PHASE_CONNECTING;
    return can_write(&info) || can_read(&info) ? TCP_PHASE_OPEN : TCP_PHASE_ENDED;
}

uint64_t tcp_cookie(int fd)
{
    uint64_t cookie = 0;
    SYS(getsockopt, fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

/* Once all is acknowledged, the window is a multiple of its scale. */
static bool window_is_tiny(int fd, const struct tcp_info *info)
{
    if (1U << info->tcpi_snd_wscale >= TINY_WINDOW)
        return false;
    uint32_t words[SEND_WINDOW_OFFSET / sizeof(uint32_t) + 1] = {0};
    SYS(getsockopt, fd, IPPROTO_TCP, TCP_INFO, words, &(socklen_t){sizeof words});
    uint32_t window = words[COUNT_OF(words) - 1];
    return window && window < TINY_WINDOW;
}

bool tcp_written(int fd, bool is_client, struct backlog *backlog)
{
    struct tcp_info before = info_of(fd);
    for (int round = 0; round < REREADS && can_write(&before); round++) {
        bool is_empty = !before.tcpi_unacked && !before.tcpi_notsent_bytes;
        backlog->unacknowledged = is_empty ? 0 : queued(fd, SIOCOUTQ);
        struct tcp_info after = is_empty ? before : info_of(fd);
        if (after.tcpi_bytes_acked == before.tcpi_bytes_acked) {
            backlog->written = after.tcpi_bytes_acked + backlog->unacknowledged - is_client; /* the SYN counts 1 */
            backlog->window_is_tiny = window_is_tiny(fd, &after);
            return can_write(&after);
        }
        before = after;
    }
    return false;
}

bool tcp_read(int fd, uint64_t at_least, uint64_t *count)
{
    struct tcp_info before = info_of(fd);
    for (int round = 0; round < REREADS && can_read(&before); round++) {
        bool is_empty = before.tcpi_bytes_received == at_least;
        uint64_t unread = is_empty ? 0 : tcp_unread(fd);
        struct tcp_info after = is_empty ? before : info_of(fd);
        if (after.tcpi_bytes_received == before.tcpi_bytes_received) {
            *count = after.tcpi_bytes_received - unread;
            return can_read(&after);
        }
        before = after;
    }
    return false;
}

void tcp_carried(int fd, bool is_client, uint64_t *sent, uint64_t *received)
{
    struct tcp_info info = info_of(fd);
    *sent = info.tcpi_bytes_acked ? info.tcpi_bytes_acked + queued(fd, SIOCOUTQ) - is_client : 0;
    *received = info.tcpi_bytes_received - (info.tcpi_bytes_received && !can_read(&info));
}

uint64_t tcp_received(int fd)
{
    return info_of(fd).tcpi_bytes_received;
}

uint64_t tcp_unread(int fd)
{
    return queued(fd, SIOCINQ);
}

static void disconnect(int fd)
{
    SYS(connect, fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
}

static bool await_events(int fd, short events)
{
    struct pollfd entry = {fd, events, 0};
    struct timespec span = clock_timespec(LOOPBACK_TIME);
    while (SYS(ppoll, &entry, 1, &span) == -EINTR)
        continue;
    return entry.revents && !(entry.revents & POLLERR);
}

/* TCP lets a socket connect to itself, and it then receives what it sends. It keeps its port if that is free. */
static bool connect_to_itself(int fd)
{
    union address self = {0};
    socklen_t size = sizeof self;
    SYS(getsockname, fd, &self, &size);
    disconnect(fd);
    sys_option(fd, SOL_SOCKET, SO_ERROR, 0);
    if (SYS(bind, fd, &self, size) == -EADDRINUSE) {
        self.v4.sin_port = 0;
        SYS(bind, fd, &self, size);
        SYS(getsockname, fd, &self, &size);
    }
    long flags = SYS(fcntl, fd, F_GETFL);
    SYS(fcntl, fd, F_SETFL, flags | O_NONBLOCK);
    long result = SYS(connect, fd, &self, size);
    if (result == -EINPROGRESS && await_events(fd, POLLOUT))
        result = SYS(connect, fd, &self, size);
    SYS(fcntl, fd, F_SETFL, flags);
    return !result;
}

bool tcp_abort(int fd)
{
    /* One that has ended has no error left to report, and other holders would read an end of file. */
    if (fd >= 0 && tcp_phase(fd) == TCP_PHASE_ENDED && !(sys_poll_now(fd, 0) & POLLERR))
        connect_to_itself(fd);
    disconnect(fd);
    /* Disconnecting clears the shutdown bits, and later reads would say ENOTCONN where a reset socket says 0. */
    SYS(shutdown, fd, SHUT_RDWR);
    return sys_poll_now(fd, 0) & POLLERR;
}

static bool send_to_itself(int fd, struct iovec part)
{
    for (long sent = 0; part.iov_len;
         part = (struct iovec){(char *)part.iov_base + sent, part.iov_len - (size_t)sent}) {
        sent = SYS(sendto, fd, part.iov_base, part.iov_len, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent == -EAGAIN && await_events(fd, POLLOUT))
            sent = 0;
        if (sent < 0)
            return false;
    }
    return true;
}

/* A high SO_RCVLOWAT grows the receive buffer past rmem_max, unless the program has set its size. */
static void make_room(int fd, size_t size)
{
    sys_set_option(fd, SOL_SOCKET, SO_RCVLOWAT, (int)(2 * size));
    sys_set_option(fd, SOL_SOCKET, SO_RCVLOWAT, 1);
    if ((size_t)sys_option(fd, SOL_SOCKET, SO_RCVBUF, 0) < 2 * size)
        sys_set_option(fd, SOL_SOCKET, SO_RCVBUF, (int)(2 * size));
}

bool tcp_refill(int fd, size_t kept, const struct iovec parts[2])
{
    char *unread = kept ? pages_take(kept) : NULL;
    bool done = !kept || (unread && SYS(recvfrom, fd, unread, kept, MSG_DONTWAIT) == (long)kept);
    size_t total = kept + parts[0].iov_len + parts[1].iov_len;
    make_room(fd, total);
    done = done && connect_to_itself(fd) && send_to_itself(fd, (struct iovec){unread, kept}) &&
           send_to_itself(fd, parts[0]) && send_to_itself(fd, parts[1]) && !SYS(shutdown, fd, SHUT_WR) &&
           await_events(fd, POLLRDHUP);
    if (unread)
        pages_give(unread, kept);
    return done && tcp_unread(fd) == total;
}

bool tcp_is_socket(int fd)
{
    int family = sys_option(fd, SOL_SOCKET, SO_DOMAIN, 0);
    return (family == AF_INET || family == AF_INET6) && sys_option(fd, SOL_SOCKET, SO_PROTOCOL, 0) == IPPROTO_TCP;
}
