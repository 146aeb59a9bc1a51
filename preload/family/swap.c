#include "preload/family/swap.h"

#include <fcntl.h>
#include <netinet/tcp.h>

#include "preload/table/table.h"
#include "sdp_core/base/off_switch.h"
#include "sdp_core/connection/share.h"
#include "sdp_core/poll/epoll_set.h"

/* In this order: IP_TOS sets the priority too. */
static const struct {
    int level, name;
} options[] = {
    {IPPROTO_IP, IP_TOS},
    {IPPROTO_IP, IP_TTL},
    {IPPROTO_IP, IP_MINTTL},
    {IPPROTO_IP, IP_MTU_DISCOVER},
    {IPPROTO_IP, IP_FREEBIND},
    {IPPROTO_IP, IP_TRANSPARENT},
    {IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT},
    {IPPROTO_IPV6, IPV6_V6ONLY},
    {IPPROTO_IPV6, IPV6_TCLASS},
    {IPPROTO_IPV6, IPV6_UNICAST_HOPS},
    {IPPROTO_IPV6, IPV6_MINHOPCOUNT},
    {SOL_SOCKET, SO_REUSEADDR},
    {SOL_SOCKET, SO_REUSEPORT},
    {SOL_SOCKET, SO_KEEPALIVE},
    {SOL_SOCKET, SO_LINGER},
    {SOL_SOCKET, SO_OOBINLINE},
    {SOL_SOCKET, SO_DONTROUTE},
    {SOL_SOCKET, SO_SNDBUF},
    {SOL_SOCKET, SO_RCVBUF},
    {SOL_SOCKET, SO_SNDTIMEO},
    {SOL_SOCKET, SO_RCVTIMEO},
    {SOL_SOCKET, SO_PRIORITY},
    {SOL_SOCKET, SO_MARK},
    {SOL_SOCKET, SO_BINDTODEVICE},
    {SOL_SOCKET, SO_MAX_PACING_RATE},
    {IPPROTO_TCP, TCP_NODELAY},
    {IPPROTO_TCP, TCP_CORK},
    {IPPROTO_TCP, TCP_MAXSEG},
    {IPPROTO_TCP, TCP_KEEPIDLE},
    {IPPROTO_TCP, TCP_KEEPINTVL},
    {IPPROTO_TCP, TCP_KEEPCNT},
    {IPPROTO_TCP, TCP_SYNCNT},
    {IPPROTO_TCP, TCP_LINGER2},
    {IPPROTO_TCP, TCP_DEFER_ACCEPT},
    {IPPROTO_TCP, TCP_WINDOW_CLAMP},
    {IPPROTO_TCP, TCP_CONGESTION},
    {IPPROTO_TCP, TCP_USER_TIMEOUT},
    {IPPROTO_TCP, TCP_NOTSENT_LOWAT},
    {IPPROTO_TCP, TCP_FASTOPEN},
};

struct value {
    socklen_t size;
    int words[8];
};

bool swap_would_lose(int level, int name)
{
    if (level == IPPROTO_TCP)
        return name == TCP_MD5SIG || name == TCP_MD5SIG_EXT;
    return level == SOL_SOCKET && (name == SO_ATTACH_FILTER || name == SO_ATTACH_BPF || name == SO_ZEROCOPY ||
                                   name == SO_ATTACH_REUSEPORT_CBPF || name == SO_ATTACH_REUSEPORT_EBPF);
}

enum reason swap_obstacle(struct connection *c)
{
    if (c->mode == MODE_KERNEL)
        return c->tcp_only;
    if (process_is_off())
        return REASON_OFF;
    return c->family.is_irreplaceable ? REASON_UNUSUAL_OPTION : share_take(c);
}

static struct value value_of(long fd, int level, int name)
{
    struct value value = {.size = sizeof value.words};
    SYS(getsockopt, fd, level, name, value.words, &value.size);
    return value;
}

/* Only what differs from an untouched socket: to set even a default can end the kernel's own tuning. */
void swap_copy_options(const struct stream *s, int fresh)
{
    long untouched = SYS(socket, sys_option(s->fd, SOL_SOCKET, SO_DOMAIN, AF_INET), SOCK_STREAM | SOCK_CLOEXEC, 0);
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        int level = options[i].level, name = options[i].name;
        struct value value = value_of(s->fd, level, name), initial = value_of(untouched, level, name);
        if (!memcmp(&value, &initial, sizeof value))
            continue;
        if (level == SOL_SOCKET && (name == SO_SNDBUF || name == SO_RCVBUF))
            value.words[0] /= 2; /* the kernel doubles it */
        SYS(setsockopt, fresh, level, name, value.words, value.size);
    }
    SYS(close, untouched);
}

void swap_register(const struct stream *s, int operation, int fd)
{
    list_for_each (r, LIST_FIRST(&s->watchers.registrations), of_connection.le_next)
        if (r->present && !r->adopted)
            SYS(epoll_ctl, r->set->fd, operation, fd < 0 ? r->fd : fd, &r->event);
}

static void replace(int fd, int fresh)
{
    SYS(dup3, fresh, fd, SYS(fcntl, fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
}

void swap_in(struct connection *c, int fresh)
{
    struct f_owner_ex owner = {0};
    SYS(fcntl, c->stream.fd, F_GETOWN_EX, &owner);
    SYS(fcntl, fresh, F_SETOWN_EX, &owner);
    SYS(fcntl, fresh, F_SETFL, SYS(fcntl, c->stream.fd, F_GETFL));
    swap_register(&c->stream, EPOLL_CTL_DEL, -1);
    replace(c->stream.fd, fresh);
    for (int fd = 0; c->descriptors > 1 && (unsigned)fd < connection_table.size; fd++)
        if (fd != c->stream.fd && connection_at(fd) == c)
            replace(fd, fresh);
    swap_register(&c->stream, EPOLL_CTL_ADD, -1);
}
