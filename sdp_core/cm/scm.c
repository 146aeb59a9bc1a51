/* The `scm` manager: CM messages go over a second TCP connection, to the client's own ephemeral port. The listener
 * speaks first, so that no byte is ever sent to another service. */
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "conf/conf.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/cm/manager.h"

enum { BACKLOG = 16, MAX_UNCLAIMED = 256 };

struct scm_connection {
    struct cm_connection cm;
    struct watch socket;
    bool awaits_banner;
    size_t filled;
    struct cm_message arriving;
    /* Accepted, and no REQUEST has come yet: such connections are limited in number and in time. */
    bool is_unclaimed;
    struct timer timeout;
    LIST_ENTRY(scm_connection) link;
};

static const uint32_t banner = WIRE_MAGIC;
static LIST_HEAD(, scm_connection) unclaimed;
static unsigned unclaimed_count;

static void mark_claimed(struct scm_connection *self)
{
    if (!self->is_unclaimed)
        return;
    self->is_unclaimed = false;
    timer_set(&self->timeout, NEVER);
    LIST_REMOVE(self, link);
    unclaimed_count--;
}

static void disconnect(struct cm_connection *cm)
{
    struct scm_connection *self = (struct scm_connection *)cm;
    mark_claimed(self);
    watch_close(&self->socket);
    free(self);
}

/* A CM message always fits the buffer of a socket that has carried at most one. */
static bool send_whole(const struct scm_connection *self, const void *bytes, size_t size)
{
    return SYS(sendto, self->socket.fd, bytes, size, MSG_NOSIGNAL) == (long)size;
}

static bool send_message(struct cm_connection *cm, const struct cm_message *message)
{
    return send_whole((struct scm_connection *)cm, message, sizeof *message);
}

static void readable(struct watch *watch, uint32_t events)
{
    (void)events;
    struct scm_connection *self = CONTAINER_OF(watch, struct scm_connection, socket);
    size_t wanted = self->awaits_banner ? sizeof banner : sizeof self->arriving;
    long count = SYS(read, watch->fd, (char *)&self->arriving + self->filled, wanted - self->filled);
    if (count == -EAGAIN)
        return;
    if (count <= 0) {
        cm_handlers.ended(&self->cm,
                          !count || count == -ECONNREFUSED || count == -ECONNRESET ? ENDING_REFUSED : ENDING_SILENT);
        return;
    }
    self->filled += (size_t)count;
    /* Another version's CM message may be shorter. */
    bool foreign = self->filled >= offsetof(struct cm_message, managers) && self->arriving.version != WIRE_VERSION;
    if (self->filled < wanted && !foreign)
        return;
    size_t size = self->filled;
    self->filled = 0;
    if (!self->awaits_banner) {
        mark_claimed(self);
        cm_handlers.received(&self->cm, &self->arriving, size);
    } else if (self->arriving.magic == banner) {
        self->awaits_banner = false;
        cm_handlers.ready(&self->cm);
    } else {
        cm_handlers.ended(&self->cm, ENDING_UNABLE);
    }
}

static long new_socket(const union address *address)
{
    service_may_open(true);
    return SYS(socket, address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static struct scm_connection *new_connection(long fd)
{
    struct scm_connection *self = calloc(1, sizeof *self);
    if (!self) {
        SYS(close, fd);
        return NULL;
    }
    self->cm.manager = &scm_manager;
    self->socket.ready = readable;
    if (own_fd_adopt(&self->socket.fd, fd))
        return self;
    free(self);
    return NULL;
}

static struct cm_connection *connect_to_client(const union address *local, const union address *peer,
                                               const struct cm_message *redirect)
{
    (void)redirect;
    struct scm_connection *self = new_connection(new_socket(local));
    if (!self)
        return NULL;
    self->cm.local = *local;
    self->cm.peer = *peer;
    self->awaits_banner = true;
    union address source = *local;
    source.v4.sin_port = 0;
    int fd = self->socket.fd;
    sys_set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    if (!SYS(bind, fd, &source, address_size(&source)) && SYS(connect, fd, peer, address_size(peer)) == -EINPROGRESS &&
        watch_set(&self->socket, EPOLLIN))
        return &self->cm;
    disconnect(&self->cm);
    return NULL;
}

static void request_is_late(struct timer *timer)
{
    disconnect(&CONTAINER_OF(timer, struct scm_connection, timeout)->cm);
}

static void accept_one(struct watch *listener, uint32_t events)
{
    (void)events;
    service_may_open(true);
    long fd = SYS(accept4, listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd == -EMFILE || fd == -ENFILE)
        watch_set(listener, 0); /* it would stay readable; the next attempt has a new listener */
    struct scm_connection *self = fd < 0 ? NULL : new_connection(fd);
    if (!self)
        return;
    self->is_unclaimed = true;
    LIST_INSERT_HEAD(&unclaimed, self, link);
    self->timeout.due = request_is_late;
    timer_set(&self->timeout, clock_now() + 2 * MILLISECOND * conf_settings()->cm_timeout_ms);
    if (++unclaimed_count > MAX_UNCLAIMED || !address_of_socket(&self->cm.local, self->socket.fd) ||
        !address_of_peer(&self->cm.peer, self->socket.fd) || !send_whole(self, &banner, sizeof banner) ||
        !watch_set(&self->socket, EPOLLIN))
        disconnect(&self->cm);
}

static void unlisten(void *listener)
{
    watch_close(listener);
    free(listener);
}

/* Two sockets can share a port if both allow it at the moment when one begins to listen. */
static bool share_port(int listener, const union address *local, int socket)
{
    int allowed = sys_option(socket, SOL_SOCKET, SO_REUSEADDR, 0);
    sys_set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    sys_set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
    bool listening = !SYS(bind, listener, local, address_size(local)) && !SYS(listen, listener, BACKLOG);
    sys_set_option(socket, SOL_SOCKET, SO_REUSEADDR, allowed);
    return listening;
}

static void *listen_at(const union address *local, int socket)
{
    struct watch *listener = calloc(1, sizeof *listener);
    if (!listener)
        return NULL;
    listener->ready = accept_one;
    if (own_fd_adopt(&listener->fd, new_socket(local)) && share_port(listener->fd, local, socket) &&
        watch_set(listener, EPOLLIN))
        return listener;
    unlisten(listener);
    return NULL;
}

static void retire(void)
{
    list_for_each (self, LIST_FIRST(&unclaimed), link.le_next)
        disconnect(&self->cm);
}

static void forked(void)
{
    LIST_INIT(&unclaimed);
    unclaimed_count = 0;
}

const struct connection_manager scm_manager = {
    .id = MANAGER_SCM,
    .serves = is_not_iwarp,
    .listen = listen_at,
    .unlisten = unlisten,
    .connect = connect_to_client,
    .send = send_message,
    .disconnect = disconnect,
    .retire = retire,
    .forked = forked,
};
