#include "sdp_core/tcp.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include "sdp_core/base/sys.h"

/* netinet/tcp.h names these, but its tcp_info lacks the byte counts. */
enum { ESTABLISHED = 1, SYN_SENT, SYN_RECV, FIN_WAIT1, FIN_WAIT2, CLOSE_WAIT = 8 };
enum { REREADS = 64 };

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
        return PHASE_CONNECTING;
    return can_write(&info) || can_read(&info) ? PHASE_OPEN : PHASE_ENDED;
}

bool tcp_written(int fd, bool is_client, uint64_t *count, uint64_t *unacknowledged)
{
    struct tcp_info before = info_of(fd);
    for (int round = 0; round < REREADS && can_write(&before); round++) {
        *unacknowledged = queued(fd, SIOCOUTQ);
        struct tcp_info after = info_of(fd);
        if (after.tcpi_bytes_acked == before.tcpi_bytes_acked) {
            *count = after.tcpi_bytes_acked + *unacknowledged - is_client; /* the SYN counts 1 */
            return can_write(&after);
        }
        before = after;
    }
    return false;
}

bool tcp_read(int fd, uint64_t *count)
{
    struct tcp_info before = info_of(fd);
    for (int round = 0; round < REREADS && can_read(&before); round++) {
        uint64_t unread = tcp_unread(fd);
        struct tcp_info after = info_of(fd);
        if (after.tcpi_bytes_received == before.tcpi_bytes_received) {
            *count = after.tcpi_bytes_received - unread;
            return can_read(&after);
        }
        before = after;
    }
    return false;
}

uint64_t tcp_received(int fd)
{
    return info_of(fd).tcpi_bytes_received;
}

uint64_t tcp_unread(int fd)
{
    return queued(fd, SIOCINQ);
}

bool tcp_abort(int fd)
{
    SYS(connect, fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
    /* Disconnecting clears the shutdown bits, and later reads would say ENOTCONN where a reset socket says 0. */
    SYS(shutdown, fd, SHUT_RDWR);
    return sys_poll_now(fd, 0) & POLLERR;
}
