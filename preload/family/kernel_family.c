#include "preload/family/kernel_family.h"

#include <ifaddrs.h>
#include <stdio.h>
#include <unistd.h>

#include "preload/family/sdp_family.h"
#include "preload/family/second_listener.h"
#include "preload/family/swap.h"
#include "preload/libc/real.h"
#include "preload/table/track.h"
#include "sdp_core/base/control.h"
#include "sdp_core/connection/claim.h"
#include "sdp_core/connection/establish.h"
#include "sdp_core/connection/move.h"

enum { SMC_FAMILY = 43, SMC_OVER_IPV4 = 0, SMC_OVER_IPV6 = 1 };

static int open_socket(enum transport family, bool is_ipv6)
{
    int type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, saved = errno, fd = -1;
    if (family == TRANSPORT_SMC)
        fd = REAL(socket)(SMC_FAMILY, type, is_ipv6 ? SMC_OVER_IPV6 : SMC_OVER_IPV4);
    else if (!access(KERNEL_SDP_FILE, F_OK)) /* or else those numbers are AF_IB and AF_MPLS */
        fd = REAL(socket)(is_ipv6 ? AF_INET6_SDP : AF_INET_SDP, type, 0);
    errno = saved;
    return fd;
}

static bool is_wildcard(const union address *address)
{
    return address->any.sa_family == AF_INET ? !address->v4.sin_addr.s_addr
                                             : IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

/* Unlike address_of_socket, it leaves a v4-mapped address as it is. */
static union address bound_address(const struct stream *s)
{
    union address local = {0};
    SYS(getsockname, s->fd, &local, &(socklen_t){sizeof local});
    return local;
}

/* SMC's ports are TCP's. Both sockets hold this one for a moment, so that nobody else can take it in between. */
static long bind_beside(const struct connection *c, int fd, const union address *local, const int *backlog)
{
    int reuses = sys_option(c->stream.fd, SOL_SOCKET, SO_REUSEADDR, 0);
    sys_set_option(c->stream.fd, SOL_SOCKET, SO_REUSEADDR, 1);
    sys_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    long result = SYS(bind, fd, local, address_size(local));
    if (!result && backlog)
        result = SYS(listen, fd, *backlog);
    sys_set_option(c->stream.fd, SOL_SOCKET, SO_REUSEADDR, reuses);
    sys_set_option(fd, SOL_SOCKET, SO_REUSEADDR, reuses);
    if (!result) /* it fails, but only a bind passes that option on to the TCP socket inside SMC's */
        SYS(bind, fd, local, address_size(local));
    return result;
}

static bool names(const struct decision *decision, bool kernel_family)
{
    for (unsigned i = 0; decision->use != USE_TCP && i < decision->transports.count; i++)
        if (transport_is_kernel_family(decision->transports.items[i]) == kernel_family)
            return true;
    return false;
}

static bool allows_tcp_socket(const struct decision *decision)
{
    return decision->use != USE_SDP || names(decision, false);
}

void kernel_family_missed(enum transport family, const union address *server, enum reason reason)
{
    log_line(LOG_AT_CONNECTION, "%s: not on %s (%s): %s", address_text(server).text, transport_names[family],
             reason_code(reason), reason_text(reason));
}

long kernel_family_open(struct connection *c, const struct decision *decision, const union address *server,
                        const int *backlog, struct substitute *substitute)
{
    union address local = bound_address(&c->stream);
    long error = 0;
    *substitute = (struct substitute){.fd = -1};
    for (unsigned i = 0; decision->use != USE_TCP && i < decision->transports.count; i++) {
        enum transport family = decision->transports.items[i];
        if (!transport_is_kernel_family(family))
            continue;
        enum reason obstacle = swap_obstacle(c);
        int fd = obstacle ? -1 : open_socket(family, local.any.sa_family == AF_INET6);
        if (fd >= 0) {
            swap_copy_options(&c->stream, fd);
            error = address_port(&local) || !is_wildcard(&local) ? bind_beside(c, fd, &local, backlog) : 0;
            if (!error) {
                *substitute =
                    (struct substitute){fd, family, family == TRANSPORT_KERNEL_SDP && allows_tcp_socket(decision)};
                return 0;
            }
            SYS(close, fd);
        }
        kernel_family_missed(family, server, obstacle ? obstacle : REASON_NO_FAMILY);
    }
    return allows_tcp_socket(decision) ? 0 : error;
}

static void mark(struct connection *c, enum transport family)
{
    c->family.transport = family;
    c->tcp_only = c->reason = REASON_KERNEL_FAMILY;
    if (family == TRANSPORT_KERNEL_SDP)
        sdp_family_pass_threshold(c, c->stream.fd);
}

void kernel_family_take(struct connection *c, enum transport family, int fd)
{
    swap_in(c, fd);
    mark(c, family);
}

void kernel_family_established(struct connection *c, enum role role, const union address *peer)
{
    char what[32];
    c->stream.rendezvous =
        (struct rendezvous){.stream = &c->stream, .socket = &c->stream.fd, .role = role, .peer = *peer};
    c->stream.connected = address_of_socket(&c->stream.rendezvous.local, c->stream.fd);
    stats_established(c);
    snprintf(what, sizeof what, "on %s", transport_names[c->family.transport]);
    stream_log(&c->stream, LOG_AT_CONNECTION, what, REASON_KERNEL_FAMILY);
}

void kernel_family_accepted(const struct connection *listener, int fd, const union address *peer)
{
    track_socket(fd, 0, &listener->sdp_options);
    control_lock();
    struct connection *c = connection_at(fd);
    if (c) {
        mark(c, listener->family.transport);
        kernel_family_established(c, ROLE_SERVER, peer);
        move_process(c);
    }
    control_unlock();
}

/* A listener on every address takes a family if the rules want one for any of them. */
static struct decision decide_for_listener(const struct connection *c, const union address *local)
{
    struct decision chosen = connection_decide(c, ROLE_SERVER, local, NULL);
    struct ifaddrs *all;
    int saved = errno;
    if (is_wildcard(local) && !c->sdp_options.is_sdp_family && !getifaddrs(&all)) {
        bool needs_tcp = allows_tcp_socket(&chosen);
        bool takes_ipv4 = local->any.sa_family == AF_INET || !sys_option(c->stream.fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
        for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
            int family = one->ifa_addr ? one->ifa_addr->sa_family : AF_UNSPEC;
            union address own = {.any.sa_family = (sa_family_t)family};
            if (family == AF_INET ? !takes_ipv4 : family != AF_INET6 || local->any.sa_family != AF_INET6)
                continue;
            memcpy(&own, one->ifa_addr, address_size(&own));
            own.v4.sin_port = local->v4.sin_port;
            struct decision decision = connection_decide(c, ROLE_SERVER, &own, NULL);
            needs_tcp |= allows_tcp_socket(&decision);
            if (!names(&chosen, true))
                chosen = decision;
        }
        if (needs_tcp && chosen.use == USE_SDP)
            chosen.use = USE_BOTH;
        freeifaddrs(all);
    }
    errno = saved;
    return chosen;
}

long kernel_family_listen(struct connection *c, int backlog)
{
    if (second_listener_exists(c))
        SYS(listen, c->family.second_listener, backlog);
    connection_claim(c);
    if (c->mode != MODE_PLAIN || c->stream.connected)
        return 0;
    union address local = bound_address(&c->stream);
    if (!address_port(&local) && !SYS(bind, c->stream.fd, &local, address_size(&local))) /* as listen would */
        local = bound_address(&c->stream);
    struct decision decision = decide_for_listener(c, &local);
    struct substitute substitute;
    control_lock();
    long result = kernel_family_open(c, &decision, &local, &backlog, &substitute);
    if (substitute.fd >= 0) {
        if (!substitute.needs_tcp)
            kernel_family_take(c, substitute.family, substitute.fd);
        else if (!second_listener_attach(c, substitute.fd))
            kernel_family_missed(substitute.family, &local, REASON_RESOURCES);
        SYS(close, substitute.fd);
        move_process(c);
    }
    control_unlock();
    return result;
}
