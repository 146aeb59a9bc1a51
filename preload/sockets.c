/* Making, connecting and configuring sockets. */
#include <netinet/in.h>

#include "preload/real.h"
#include "preload/track.h"
#include "sdp_core/base/control.h"
#include "sdp_core/leave.h"
#include "sdp_core/process.h"
#include "sdp_core/share.h"

static bool is_tcp(int family, int type, int protocol)
{
    return (family == AF_INET || family == AF_INET6) && (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM &&
           (!protocol || protocol == IPPROTO_TCP);
}

WRAPPER int socket(int family, int type, int protocol)
{
    int fd = REAL(socket)(family, type, protocol);
    if (fd >= 0 && is_tcp(family, type, protocol))
        track_socket(fd, NULL);
    else if (fd >= 0)
        untrack(fd);
    return fd;
}

WRAPPER int listen(int fd, int backlog)
{
    int result = REAL(listen)(fd, backlog);
    if (!result && connection_at(fd))
        hand_over(fd, REASON_UNUSUAL_CALL); /* a listener has no stream to move */
    return result;
}

static int accepted(int listener, int fd)
{
    union address peer;
    if (fd < 0 || process_is_confined())
        return fd;
    /* A listener that came by exec or SCM_RIGHTS is not in the table. */
    if (address_of_peer(&peer, fd) &&
        (connection_at(listener) || sys_option(fd, SOL_SOCKET, SO_PROTOCOL, 0) == IPPROTO_TCP))
        track_socket(fd, &peer);
    else
        untrack(fd);
    return fd;
}

WRAPPER int accept(int listener, struct sockaddr *address, socklen_t *size)
{
    return accepted(listener, REAL(accept)(listener, address, size));
}

WRAPPER int accept4(int listener, struct sockaddr *address, socklen_t *size, int flags)
{
    return accepted(listener, REAL(accept4)(listener, address, size, flags));
}

static void connected(int fd, const struct sockaddr *address, socklen_t size, bool is_new)
{
    union address peer;
    int saved = errno;
    control_lock();
    struct connection *c = connection_at(fd);
    if (c && c->connected && is_new) /* the last attempt on this socket failed */
        leave_for_now(c, REASON_PEER);
    if (c && c->mode != MODE_KERNEL && (!c->connected || is_new) && address_from(&peer, address, size))
        connection_established(c, ROLE_CLIENT, &peer);
    control_unlock();
    errno = saved;
}

WRAPPER int connect(int fd, const struct sockaddr *address, socklen_t size)
{
    struct connection *c = connection_at(fd);
    if (c)
        share_claim(c);
    if (c && c->connected && address && size >= sizeof address->sa_family && address->sa_family == AF_UNSPEC)
        leave_for_good(c, REASON_UNUSUAL_CALL);
    int result = REAL(connect)(fd, address, size);
    if (c && (!result || errno == EINPROGRESS || errno == EINTR))
        connected(fd, address, size, result && errno == EINPROGRESS);
    return result;
}

WRAPPER int shutdown(int fd, int how)
{
    struct connection *c = connection_at(fd);
    return c && leave_by_shutdown(c, how) ? 0 : REAL(shutdown)(fd, how);
}

WRAPPER int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
    struct connection *c = connection_at(fd);
    long result;
    if (c && options_set(c, level, name, value, size, &result))
        return (int)libc_result(result);
    return REAL(setsockopt)(fd, level, name, value, size);
}

WRAPPER int getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
    struct connection *c = connection_at(fd);
    return c && options_get(c, level, name, value, size) ? 0 : REAL(getsockopt)(fd, level, name, value, size);
}
