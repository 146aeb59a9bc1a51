#include "preload/family/second_listener.h"

#include <fcntl.h>
#include <sys/epoll.h>

#include "preload/family/swap.h"
#include "preload/table/io.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/io/transfer.h"

struct acceptance {
    struct transfer transfer;
    struct sockaddr *address;
    socklen_t *size;
    int flags;
    bool by_second;
};

bool second_listener_attach(struct connection *c, int fd)
{
    struct epoll_event event = {.events = EPOLLIN};
    if (!own_fd_adopt(&c->family.both_listeners, SYS(epoll_create1, EPOLL_CLOEXEC)) ||
        SYS(epoll_ctl, c->family.both_listeners, EPOLL_CTL_ADD, c->stream.fd, &event) ||
        SYS(epoll_ctl, c->family.both_listeners, EPOLL_CTL_ADD, fd, &event) ||
        !own_fd_copy(&c->family.second_listener, fd)) {
        own_fd_close(&c->family.both_listeners);
        return false;
    }
    own_fd_keep_in_children(c->family.both_listeners);
    own_fd_keep_in_children(c->family.second_listener);
    c->family.transport = TRANSPORT_KERNEL_SDP;
    swap_register(&c->stream, EPOLL_CTL_ADD, c->family.second_listener);
    return true;
}

static void lock_among_processes(const struct kernel_family *family, short type)
{
    while (SYS(fcntl, family->second_listener, F_SETLKW, &(struct flock){.l_type = type}) == -EINTR)
        continue;
}

/* The descriptor may be a blocking one. Whoever lost a race for its connection would then sleep, deaf to the second
 * listener. */
static long accept_tcp(const struct connection *c, const struct acceptance *a)
{
    long result = -EAGAIN;
    if (!sys_poll_now(c->stream.fd, POLLIN))
        return result;
    control_lock();
    lock_among_processes(&c->family, F_WRLCK);
    if (sys_poll_now(c->stream.fd, POLLIN))
        result = SYS(accept4, c->stream.fd, a->address, a->size, a->flags);
    lock_among_processes(&c->family, F_UNLCK);
    control_unlock();
    return result;
}

static long attempt(struct connection *c, struct transfer *transfer)
{
    static _Thread_local bool second_was_last;
    struct acceptance *a = CONTAINER_OF(transfer, struct acceptance, transfer);
    long result = -EAGAIN;
    for (int turn = 0; turn < 2 && result == -EAGAIN; turn++) {
        a->by_second = second_was_last = !second_was_last;
        result =
            a->by_second ? SYS(accept4, c->family.second_listener, a->address, a->size, a->flags) : accept_tcp(c, a);
    }
    return result;
}

/* It waits, times out and restarts as a receive does. */
long second_listener_accept(int listener, struct sockaddr *address, socklen_t *size, int flags, bool *by_second)
{
    static const struct transfer_kind accepting = {false, attempt};
    struct acceptance a = {.address = address, .size = size, .flags = flags};
    long result;
    do {
        struct connection *c = connection_at(listener);
        cancellation_point();
        result = second_listener_exists(c) ? transfer_run(c, &a.transfer, &accepting) : -EBADF;
    } while (result == STREAM_RESTART);
    *by_second = a.by_second;
    return result;
}
