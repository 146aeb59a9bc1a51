/* Making, connecting and configuring sockets. */
#include <netinet/in.h>

#include "preload/family/dial.h"
#include "preload/family/kernel_family.h"
#include "preload/family/sdp_family.h"
#include "preload/family/second_listener.h"
#include "preload/family/swap.h"
#include "preload/libc/real.h"
#include "preload/table/track.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/connection/claim.h"
#include "sdp_core/connection/establish.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/io/options.h"
#include "sdp_core/process/process.h"

static bool is_tcp(int family, int type, int protocol)
{
    return (family == AF_INET || family == AF_INET6) && (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM &&
           (!protocol || protocol == IPPROTO_TCP);
}

WRAPPER int socket(int family, int type, int protocol)
{
    int plain = sdp_family_plain(family);
    bool is_ours = is_tcp(plain, type, protocol);
    int fd = REAL(socket)(is_ours ? plain : family, type, protocol);
    if (fd >= 0 && is_ours)
        track_socket(fd, type, &(struct sdp_options){plain != family, -1});
    else if (fd >= 0)
        untrack(fd);
    return fd;
}

WRAPPER int bind(int fd, const struct sockaddr *address, socklen_t size)
{
    union address plain;
    sdp_family_adapt(connection_at(fd), &address, &size, &plain);
    return REAL(bind)(fd, address, size);
}

WRAPPER int listen(int fd, int backlog)
{
    struct connection *c = connection_at(fd);
    if (kernel_family_is_possible(c) && libc_result(kernel_family_listen(c, backlog)) < 0)
        return -1;
    int result = REAL(listen)(fd, backlog);
    if (!result && c)
        hand_over(fd, REASON_UNUSUAL_CALL); /* a listener has no stream to move */
    return result;
}

static int accepted(struct connection *listener, int fd, int flags, bool by_second)
{
    union address peer;
    if (fd < 0 || process_is_confined())
        return fd;
    bool is_of_family = by_second || kernel_family_has(listener);
    if (is_of_family && address_of_peer(&peer, fd))
        kernel_family_accepted(listener, fd, &peer);
    else if (!is_of_family && (listener || tcp_is_socket(fd))) /* one that came by exec is not in the table */
        track_accepted(fd, flags, listener);
    else
        untrack(fd);
    return fd;
}

static int accept_from_either(struct connection *c, int listener, struct sockaddr *address, socklen_t *size, int flags)
{
    bool by_second;
    int fd = (int)libc_result(second_listener_accept(listener, address, size, flags, &by_second));
    return accepted(c, fd, flags, by_second);
}

WRAPPER int accept(int listener, struct sockaddr *address, socklen_t *size)
{
    struct connection *c = connection_at(listener);
    if (second_listener_exists(c))
        return accept_from_either(c, listener, address, size, 0);
    return accepted(c, REAL(accept)(listener, address, size), 0, false);
}

WRAPPER int accept4(int listener, struct sockaddr *address, socklen_t *size, int flags)
{
    struct connection *c = connection_at(listener);
    if (second_listener_exists(c))
        return accept_from_either(c, listener, address, size, flags);
    return accepted(c, REAL(accept4)(listener, address, size, flags), flags, false);
}

static void connected(int fd, const struct sockaddr *address, socklen_t size, bool is_new)
{
    union address peer;
    int saved = errno;
    control_lock();
    struct connection *c = connection_at(fd);
    if (c && c->stream.connected && is_new) /* the last attempt on this socket failed */
        return_for_now(c, REASON_PEER);
    if (c && (!c->stream.connected || is_new) && address_from(&peer, address, size)) {
        if (kernel_family_has(c))
            kernel_family_established(c, ROLE_CLIENT, &peer);
        else if (c->mode != MODE_KERNEL)
            connection_connected(c, &peer);
    }
    control_unlock();
    errno = saved;
}

WRAPPER int connect(int fd, const struct sockaddr *address, socklen_t size)
{
    struct connection *c = connection_at(fd);
    union address plain;
    if (c)
        connection_claim(c);
    sdp_family_adapt(c, &address, &size, &plain);
    if (c && (c->stream.connected || c->stream.dialling) && address && size >= sizeof address->sa_family &&
        address->sa_family == AF_UNSPEC)
        return_for_good(c, stream_because(&c->stream, REASON_UNUSUAL_CALL, "connect to AF_UNSPEC"));
    long early = kernel_family_is_possible(c) ? dial(fd, address, size) : DIAL_PASS;
    if (early != DIAL_PASS)
        return (int)libc_result(early);
    int result = REAL(connect)(fd, address, size);
    if (c && (!result || errno == EINPROGRESS || errno == EINTR))
        connected(fd, address, size, result && errno == EINPROGRESS);
    return result;
}

WRAPPER int shutdown(int fd, int how)
{
    struct connection *c = connection_at(fd);
    if (second_listener_exists(c))
        SYS(shutdown, c->family.second_listener, how);
    if (c && c->stream.dialling)
        return_for_now(c, REASON_CLOSED);
    return c && return_for_shutdown(c, how) ? 0 : REAL(shutdown)(fd, how);
}

WRAPPER int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
    struct connection *c = connection_at(fd);
    long result;
    if (sdp_family_owns_option(c, level, name))
        return (int)libc_result(sdp_family_set_threshold(c, value, size));
    if (second_listener_exists(c))
        SYS(setsockopt, c->family.second_listener, level, name, value, size);
    if (c && swap_would_lose(level, name))
        c->family.is_irreplaceable = true;
    if (c && options_set(c, level, name, value, size, &result))
        return (int)libc_result(result);
    return REAL(setsockopt)(fd, level, name, value, size);
}

WRAPPER int getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
    struct connection *c = connection_at(fd);
    if (sdp_family_owns_option(c, level, name))
        return (int)libc_result(sdp_family_get_threshold(c, value, size));
    if (c && options_get(c, level, name, value, size))
        return 0;
    int result = REAL(getsockopt)(fd, level, name, value, size);
    if (c && !result && level == SOL_SOCKET && name == SO_ERROR)
        options_note_error(c, value, *size);
    return result;
}
