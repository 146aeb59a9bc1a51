#include "preload/family/dial.h"

#include <fcntl.h>
#include <sys/epoll.h>

#include "preload/family/kernel_family.h"
#include "preload/family/swap.h"
#include "preload/table/io.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/connection/establish.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/io/transfer.h"

struct dial {
    struct channel attempt;
    struct watch watch;   /* the socket of ib_sdp */
    union address target; /* as the program gave it */
};

static struct pool pool = {.size = sizeof(struct dial)};

static void connect_by_tcp(struct connection *c, const union address *target, const union address *peer)
{
    stream_lock(&c->stream); /* a waiter reads the flags under it */
    long flags = SYS(fcntl, c->stream.fd, F_GETFL);
    if (!(flags & O_NONBLOCK))
        SYS(fcntl, c->stream.fd, F_SETFL, flags | O_NONBLOCK);
    long result = SYS(connect, c->stream.fd, target, address_size(target));
    if (!(flags & O_NONBLOCK))
        SYS(fcntl, c->stream.fd, F_SETFL, flags);
    stream_unlock(&c->stream);
    if (result && result != -EINPROGRESS)
        c->stream.error = (int)-result;
    else if (!c->closing)
        connection_connected(c, peer);
}

static void dispose(struct dial *d)
{
    struct connection *c = connection_of_channel(&d->attempt);
    watch_close(&d->watch);
    pool_give(&pool, d);
    c->stream.dialling = false;
    watchers_wake(&c->stream.watchers);
}

/* Also when time is up, or when the program closes the socket or hands it over. */
static void settle(struct channel *attempt)
{
    struct dial *d = CONTAINER_OF(attempt, struct dial, attempt);
    struct connection *c = connection_of_channel(attempt);
    union address peer;
    address_from(&peer, &d->target.any, sizeof d->target);
    c->policy.attempt = NULL;
    c->policy.eager = false;
    if (!c->closing || holders_are_several(&c->stream.holders)) {
        bool answered = sys_poll_now(d->watch.fd, POLLOUT) == POLLOUT;
        enum reason failure = answered ? swap_obstacle(c) : REASON_NO_PEER;
        if (failure) {
            kernel_family_missed(TRANSPORT_KERNEL_SDP, &peer, failure);
            connect_by_tcp(c, &d->target, &peer);
        } else {
            swap_copy_options(&c->stream, d->watch.fd);
            kernel_family_take(c, TRANSPORT_KERNEL_SDP, d->watch.fd);
            kernel_family_established(c, ROLE_CLIENT, &peer);
        }
    }
    dispose(d);
}

static void answered(struct watch *watch, uint32_t events)
{
    (void)events;
    struct dial *d = CONTAINER_OF(watch, struct dial, watch);
    struct connection *c = connection_of_channel(&d->attempt);
    if (watch->fd >= 0 && sys_poll_now(watch->fd, POLLOUT)) {
        settle(&d->attempt);
        move_process(c);
    }
}

static enum reason begin(struct connection *c, int fd, const struct sockaddr *address, socklen_t size)
{
    static const struct path dialling = {.name = "kernel-sdp", .transport = TRANSPORT_KERNEL_SDP, .close = settle};
    struct dial *d = pool_take(&pool);
    if (!d)
        return REASON_RESOURCES;
    *d = (struct dial){.attempt = {.path = &dialling, .stream = &c->stream}, .watch = {.fd = -1, .ready = answered}};
    memcpy(&d->target, address, least(size, sizeof d->target));
    c->stream.dialling = true;
    enum reason failure = own_fd_copy(&d->watch.fd, fd) ? move_wait_for(c, &d->attempt) : REASON_RESOURCES;
    if (!failure && c->stream.watchers
                        .kernel_registrations) /* a one-shot, to which the kernel would report an unconnected socket */
        failure = REASON_UNUSUAL_CALL;
    if (!failure) {
        long result = SYS(connect, fd, address, size);
        if ((result && result != -EINPROGRESS) || !watch_set(&d->watch, EPOLLOUT))
            failure = REASON_NO_PEER;
    }
    if (failure) {
        c->policy.attempt = NULL;
        c->policy.eager = false;
        dispose(d);
    }
    return failure;
}

static long choose(struct connection *c, const struct sockaddr *address, socklen_t size)
{
    union address peer;
    struct substitute substitute;
    if (c->stream.dialling)
        return -EALREADY;
    if (c->mode != MODE_PLAIN || c->stream.connected || !address || !address_from(&peer, address, size) ||
        size < address_size((const union address *)address))
        return DIAL_PASS;
    struct decision decision = connection_decide(c, ROLE_CLIENT, &peer, &peer);
    long error = kernel_family_open(c, &decision, &peer, NULL, &substitute);
    if (substitute.fd < 0)
        return error ? error : DIAL_PASS;
    enum reason failure = REASON_NONE;
    if (substitute.needs_tcp)
        failure = begin(c, substitute.fd, address, size);
    else
        kernel_family_take(c, substitute.family, substitute.fd);
    if (failure)
        kernel_family_missed(substitute.family, &peer, failure);
    SYS(close, substitute.fd);
    move_process(c);
    return c->stream.dialling ? -EINPROGRESS : DIAL_PASS;
}

/* By TCP the kernel's connect then waits for the rest, and tells how it went. */
static long outcome(struct connection *c, struct transfer *transfer)
{
    (void)transfer;
    if (c->stream.dialling)
        return -EAGAIN;
    if (c->stream.error)
        return -atomic_exchange(&c->stream.error, 0);
    return kernel_family_has(c) ? 0 : DIAL_PASS;
}

long dial(int fd, const struct sockaddr *address, socklen_t size)
{
    static const struct transfer_kind connecting = {true, outcome};
    int saved = errno;
    control_lock();
    struct connection *c = connection_at(fd);
    long begun = c ? choose(c, address, size) : DIAL_PASS;
    bool waits = c && c->stream.dialling && !(SYS(fcntl, fd, F_GETFL) & O_NONBLOCK);
    control_unlock();
    errno = saved;
    if (!waits)
        return begun;
    long result;
    do
        result =
            connection_at(fd) == c ? transfer_run(c, &(struct transfer){.closes = c->closes}, &connecting) : -EBADF;
    while (result == STREAM_RESTART);
    return result == -EAGAIN ? begun : result;
}
