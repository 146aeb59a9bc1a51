/* The `scm` manager: letters go over a second TCP connection, to the client's own ephemeral port. The listener speaks
 * first, so that no byte is ever sent to another service. */
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "conf/conf.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/cm/manager.h"

enum { BACKLOG = 16, MAX_STRANGERS = 256 };

struct scm_call {
    struct call call;
    struct watch socket;
    bool awaits_welcome;
    size_t filled;
    struct letter arriving;
    /* An accepted call that has brought no OFFER yet is a stranger's. */
    bool is_stranger;
    struct timer patience;
    LIST_ENTRY(scm_call) link;
};

static const uint32_t welcome = WIRE_MAGIC;
static LIST_HEAD(, scm_call) strangers;
static unsigned stranger_count;

static void befriend(struct scm_call *self)
{
    if (!self->is_stranger)
        return;
    self->is_stranger = false;
    timer_set(&self->patience, NEVER);
    LIST_REMOVE(self, link);
    stranger_count--;
}

static void hang_up(struct call *call)
{
    struct scm_call *self = (struct scm_call *)call;
    befriend(self);
    watch_close(&self->socket);
    free(self);
}

/* A letter always fits the buffer of a socket that has carried at most one. */
static bool send_whole(const struct scm_call *self, const void *bytes, size_t size)
{
    return SYS(sendto, self->socket.fd, bytes, size, MSG_NOSIGNAL) == (long)size;
}

static bool send_letter(struct call *call, const struct letter *letter)
{
    return send_whole((struct scm_call *)call, letter, sizeof *letter);
}

static void readable(struct watch *watch, uint32_t events)
{
    (void)events;
    struct scm_call *self = CONTAINER_OF(watch, struct scm_call, socket);
    size_t wanted = self->awaits_welcome ? sizeof welcome : sizeof self->arriving;
    long count = SYS(read, watch->fd, (char *)&self->arriving + self->filled, wanted - self->filled);
    if (count == -EAGAIN)
        return;
    if (count <= 0) {
        call_ended(&self->call,
                   !count || count == -ECONNREFUSED || count == -ECONNRESET ? ENDING_REFUSED : ENDING_SILENT);
        return;
    }
    self->filled += (size_t)count;
    /* Another version's letter may be shorter. */
    bool foreign = self->filled >= offsetof(struct letter, managers) && self->arriving.version != WIRE_VERSION;
    if (self->filled < wanted && !foreign)
        return;
    size_t size = self->filled;
    self->filled = 0;
    if (!self->awaits_welcome) {
        befriend(self);
        call_received(&self->call, &self->arriving, size);
    } else if (self->arriving.magic == welcome) {
        self->awaits_welcome = false;
        call_ready(&self->call);
    } else {
        call_ended(&self->call, ENDING_UNABLE);
    }
}

static long new_socket(const union address *address)
{
    return SYS(socket, address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static struct scm_call *new_call(long fd)
{
    struct scm_call *self = calloc(1, sizeof *self);
    if (!self) {
        SYS(close, fd);
        return NULL;
    }
    self->call.manager = &scm_manager;
    self->socket.ready = readable;
    if (own_fd_adopt(&self->socket.fd, fd))
        return self;
    free(self);
    return NULL;
}

static struct call *dial(const union address *local, const union address *peer)
{
    struct scm_call *self = new_call(new_socket(local));
    if (!self)
        return NULL;
    self->call.local = *local;
    self->call.peer = *peer;
    self->awaits_welcome = true;
    union address source = *local;
    source.v4.sin_port = 0;
    int fd = self->socket.fd;
    sys_set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    if (!SYS(bind, fd, &source, address_size(&source)) && SYS(connect, fd, peer, address_size(peer)) == -EINPROGRESS &&
        watch_set(&self->socket, EPOLLIN))
        return &self->call;
    hang_up(&self->call);
    return NULL;
}

static void stranger_is_late(struct timer *timer)
{
    hang_up(&CONTAINER_OF(timer, struct scm_call, patience)->call);
}

static void called(struct watch *door, uint32_t events)
{
    (void)events;
    long fd = SYS(accept4, door->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd == -EMFILE || fd == -ENFILE)
        watch_set(door, 0); /* it would stay readable; the next attempt has a new door */
    struct scm_call *self = fd < 0 ? NULL : new_call(fd);
    if (!self)
        return;
    self->is_stranger = true;
    LIST_INSERT_HEAD(&strangers, self, link);
    self->patience.due = stranger_is_late;
    timer_set(&self->patience, clock_now() + 2 * MILLISECOND * conf_settings()->cm_timeout_ms);
    if (++stranger_count > MAX_STRANGERS || !address_of_socket(&self->call.local, self->socket.fd) ||
        !address_of_peer(&self->call.peer, self->socket.fd) || !send_whole(self, &welcome, sizeof welcome) ||
        !watch_set(&self->socket, EPOLLIN))
        hang_up(&self->call);
}

static void unlisten(void *door)
{
    watch_close(door);
    free(door);
}

/* Two sockets can share a port if both allow it at the moment when one begins to listen. */
static bool share_port(int door, const union address *local, int socket)
{
    int allowed = sys_option(socket, SOL_SOCKET, SO_REUSEADDR, 0);
    sys_set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    sys_set_option(door, SOL_SOCKET, SO_REUSEADDR, 1);
    bool listening = !SYS(bind, door, local, address_size(local)) && !SYS(listen, door, BACKLOG);
    sys_set_option(socket, SOL_SOCKET, SO_REUSEADDR, allowed);
    return listening;
}

static void *listen_at(const union address *local, int socket)
{
    struct watch *door = calloc(1, sizeof *door);
    if (!door)
        return NULL;
    door->ready = called;
    if (own_fd_adopt(&door->fd, new_socket(local)) && share_port(door->fd, local, socket) && watch_set(door, EPOLLIN))
        return door;
    unlisten(door);
    return NULL;
}

static void retire(void)
{
    list_for_each (stranger, LIST_FIRST(&strangers), link.le_next)
        hang_up(&stranger->call);
}

static void forked(void)
{
    LIST_INIT(&strangers);
    stranger_count = 0;
}

const struct connection_manager scm_manager = {
    .id = MANAGER_SCM,
    .serves = is_not_iwarp,
    .listen = listen_at,
    .unlisten = unlisten,
    .dial = dial,
    .send = send_letter,
    .hang_up = hang_up,
    .retire = retire,
    .forked = forked,
};
