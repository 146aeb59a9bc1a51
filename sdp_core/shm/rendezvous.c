/* Finding the peer on this host. The rendezvous point is an abstract Unix socket named after the connection: whoever is
 * first listens there, and the other dials. The dialler proves itself, the listener answers with its own proof and the
 * memory, and the dialler's first ring of the doorbell says that it has mapped it. */
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/un.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/peer_socket.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/seccomp.h"
#include "sdp_core/shm/hello.h"
#include "sdp_core/shm/memory.h"
#include "sdp_core/shm/proof.h"
#include "sdp_core/shm/shm.h"

/* Each is a mapping, and the program has only 65,530. */
enum { MOST_CHANNELS = 20000, BACKLOG = 8 };

static struct pool pool = {.size = sizeof(struct shm_channel)};
static unsigned channel_count;

static void unmap(struct shm_channel *shm)
{
    if (shm->header)
        shm_memory_unmap(shm->header, shm->mapped_size, shm->is_inheritable);
    shm->header = NULL;
}

static void hang_up(struct shm_channel *shm)
{
    peer_socket_close_link(&shm->link); /* with a shutdown: a sleeper or a fresh child may hold the socket open */
    unmap(shm);
}

void shm_close(struct channel *channel)
{
    struct shm_channel *shm = CONTAINER_OF(channel, struct shm_channel, channel);
    if (shm->is_taken_over) /* for its former owner, with whom we share the word */
        *channel->signals |= SIGNAL_PEER_CHANGED;
    hang_up(shm);
    peer_socket_close_listener(&shm->listener);
    timer_set(&shm->retry, NEVER);
    pool_give(&pool, shm);
    channel_count -= !shm->is_taken_over;
}

void shm_forked(void)
{
    channel_count = 0;
    shm_memory_forked();
}

void shm_share_with_children(struct channel *channel)
{
    struct shm_channel *shm = shm_of(channel);
    if (shm->is_inheritable)
        return;
    shm->is_inheritable = true;
    own_fd_keep_in_children(shm->link.fd);
    shm_memory_keep_in_children(shm->header, shm->mapped_size);
}

void shm_disown(struct channel *channel)
{
    struct shm_channel *shm = shm_of(channel);
    if (shm->is_inheritable) {
        own_fd_close(&shm->link.fd);
        unmap(shm);
    }
    pool_give(&pool, shm);
}

bool shm_peer_has_closed(const struct rendezvous *rendezvous)
{
    return (address_is_loopback(&rendezvous->peer) || address_same_host(&rendezvous->local, &rendezvous->peer)) &&
           proof_peer_has_closed(rendezvous);
}

static void link_changed(struct watch *watch, uint32_t events)
{
    struct shm_channel *shm = CONTAINER_OF(watch, struct shm_channel, link);
    (void)events; /* they may be those of the number's last user */
    unsigned now = sys_poll_now(watch->fd, POLLIN | POLLRDHUP);
    if (now & ~(unsigned)POLLIN) {
        shm->hung_up = true;
        watch_set(watch, 0);
    } else if (shm->out->cursor & LANE_READY) {
        watch_set(watch, EPOLLRDHUP); /* the doorbell was wanted for READY, or for one arrival */
    }
    shm->reports_arrival = false;
    channel_peer_changed(&shm->channel);
}

static void open_channel(struct shm_channel *shm)
{
    peer_socket_close_listener(&shm->listener);
    shm->refuses_descriptors = peer_socket_refuse_descriptors(shm->link.fd);
    shm->link.ready = link_changed;
    /* Edge-triggered, as the doorbell is left for the program's sleepers to empty. */
    watch_set(&shm->link, EPOLLIN | EPOLLRDHUP | EPOLLET);
    path_events.opened(&shm->channel);
}

static void retry_later(struct shm_channel *shm)
{
    timer_set(&shm->retry, clock_now() + (MILLISECOND << least(shm->retries++, 8)));
}

/* A listener waits on for the real peer. A dialler has met a stranger, or a peer that has left. */
static void drop_link(struct shm_channel *shm, enum reason reason)
{
    if (reason == REASON_UNPROVEN && sys_poll_now(shm->link.fd, 0) & POLLHUP) /* it left before we could check */
        reason = REASON_NO_PEER;
    hang_up(shm);
    if (reason != REASON_NO_PEER && (shm->is_dialler || reason != REASON_UNPROVEN))
        path_events.failed(&shm->channel, reason);
    else if (shm->is_dialler)
        retry_later(shm);
}

static enum reason greet(struct shm_channel *shm, size_t ring_size, long memory)
{
    long proof = proof_make(shm->rendezvous, shm->link.fd);
    struct hello hello = {ring_size, proof < 0 ? -1 : (int)proof, (int)memory};
    enum reason failure = proof < 0 ? reason_of_error(proof) : hello_send(shm->link.fd, &hello);
    hello_close(&hello);
    return failure;
}

static bool map(struct shm_channel *shm, int fd, size_t ring_size)
{
    void *memory = shm_memory_map(fd, ring_size);
    if (memory)
        shm_attach(shm, memory, ring_size);
    return memory;
}

static enum reason offer_memory(struct shm_channel *shm, size_t ring_size)
{
    long memory = shm_memory_create(ring_size);
    if (memory < 0)
        return reason_of_error(memory);
    if (map(shm, (int)memory, ring_size))
        return greet(shm, ring_size, memory);
    SYS(close, memory);
    return REASON_RESOURCES;
}

static enum reason accept_memory(struct shm_channel *shm, const struct hello *hello)
{
    if (!map(shm, hello->memory, hello->ring_size))
        return REASON_RESOURCES;
    return SYS(sendto, shm->link.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1 ? REASON_NONE : REASON_NO_PEER;
}

/* Answers, so that the other release can name the cause. Only the true peer's answer ends our wait. */
static enum reason refuse_version(struct shm_channel *shm, const struct hello *hello)
{
    greet(shm, conf_settings()->ring_size, -1);
    return proof_check(shm->rendezvous, shm->link.fd, hello->proof) ? REASON_UNPROVEN : REASON_VERSION;
}

static void handshake_went_on(struct watch *watch, uint32_t events)
{
    (void)events;
    struct shm_channel *shm = CONTAINER_OF(watch, struct shm_channel, link);
    if (!service_may_open(shm->rendezvous->is_urgent)) {
        watch_postpone(watch);
        return;
    }
    if (shm->header) {
        long count = peer_socket_receive(watch->fd, &(char){0}, 1);
        if (count == 1)
            open_channel(shm);
        else if (count != -EAGAIN)
            drop_link(shm, REASON_NO_PEER);
        return;
    }
    struct hello hello;
    enum reason failure = hello_receive(watch->fd, &hello);
    if (failure == REASON_NOT_BUSY)
        return;
    if (!failure)
        failure = proof_check(shm->rendezvous, watch->fd, hello.proof);
    if (!failure)
        failure = shm->is_dialler ? accept_memory(shm, &hello)
                                  : offer_memory(shm, least(hello.ring_size, conf_settings()->ring_size));
    else if (failure == REASON_VERSION && !shm->is_dialler)
        failure = refuse_version(shm, &hello);
    hello_close(&hello);
    if (failure)
        drop_link(shm, failure);
    else if (shm->is_dialler)
        open_channel(shm);
}

static bool adopt_link(struct shm_channel *shm, long fd)
{
    shm->link.ready = handshake_went_on;
    return peer_socket_adopt(&shm->link, fd);
}

/* The newest caller wins, so that a silent one blocks nobody; a peer that loses its place dials again. */
static void someone_dialled(struct watch *watch, uint32_t events)
{
    (void)events;
    struct shm_channel *shm = CONTAINER_OF(watch, struct shm_channel, listener);
    if (!service_may_open(shm->rendezvous->is_urgent)) {
        watch_postpone(watch);
        return;
    }
    long fd = SYS(accept4, watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd == -EAGAIN)
        return;
    if (fd >= 0 && (shm->header || !proof_is_peers_user(shm->rendezvous, (int)fd))) {
        peer_socket_close((int)fd);
        return;
    }
    hang_up(shm);
    if (adopt_link(shm, fd))
        handshake_went_on(&shm->link, 0);
    else
        path_events.failed(&shm->channel, REASON_RESOURCES);
}

static socklen_t name_rendezvous_point(const struct rendezvous *rendezvous, struct sockaddr_un *name)
{
    bool is_client = rendezvous->role == ROLE_CLIENT;
    struct address_text client = address_text(is_client ? &rendezvous->local : &rendezvous->peer);
    struct address_text server = address_text(is_client ? &rendezvous->peer : &rendezvous->local);
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length =
        snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "libsdp/%.47s/%.47s", client.text, server.text);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static enum reason dial_or_listen(struct shm_channel *shm)
{
    struct sockaddr_un name;
    socklen_t size = name_rendezvous_point(shm->rendezvous, &name);
    long fd = SYS(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return reason_of_error(fd);
    shm->is_dialler = SYS(bind, fd, &name, size) < 0;
    if (!shm->is_dialler) {
        SYS(listen, fd, BACKLOG);
        return own_fd_adopt(&shm->listener.fd, fd) && watch_set(&shm->listener, EPOLLIN) ? REASON_NONE
                                                                                         : REASON_RESOURCES;
    }
    enum reason failure = SYS(connect, fd, &name, size) < 0 ? REASON_NO_PEER : REASON_NONE;
    if (!adopt_link(shm, fd))
        return REASON_RESOURCES;
    if (!failure)
        failure = proof_is_peers_user(shm->rendezvous, shm->link.fd) ? greet(shm, conf_settings()->ring_size, -1)
                                                                     : REASON_UNPROVEN;
    if (failure != REASON_NO_PEER)
        return failure;
    drop_link(shm, failure);
    return REASON_NONE;
}

static void retry_due(struct timer *timer)
{
    struct shm_channel *shm = CONTAINER_OF(timer, struct shm_channel, retry);
    if (!service_may_open(shm->rendezvous->is_urgent)) {
        timer_postpone(timer);
        return;
    }
    enum reason failure = dial_or_listen(shm);
    if (failure)
        path_events.failed(&shm->channel, failure);
}

static enum reason obstacle(const struct rendezvous *rendezvous)
{
    long found = seccomp_forbids(CALLS_OF_SHM) ? -EPERM : proof_find_peer(rendezvous);
    if (found < 0 && !address_is_loopback(&rendezvous->peer) &&
        !address_same_host(&rendezvous->local, &rendezvous->peer))
        return REASON_NO_PATH;
    if (found < 0 && found != -ESRCH)
        return reason_of_error(found);
    return channel_count < MOST_CHANNELS && shm_memory_has_room(conf_settings()->ring_size) ? REASON_NONE
                                                                                            : REASON_RESOURCES;
}

struct channel *shm_open_channel(const struct rendezvous *rendezvous, enum reason *why_not)
{
    if ((*why_not = obstacle(rendezvous)))
        return NULL;
    struct shm_channel *shm = pool_take(&pool);
    if (!shm) {
        *why_not = REASON_RESOURCES;
        return NULL;
    }
    *shm = (struct shm_channel){.channel.path = &shm_path,
                                .link.fd = -1,
                                .rendezvous = rendezvous,
                                .listener = {.fd = -1, .ready = someone_dialled},
                                .retry.due = retry_due};
    /* No marker is ever sent on this path, but the zeros of a raw write must not look like one. */
    memcpy(shm->channel.secret,
           "\xf5\xc1"
           "no marker here",
           SECRET_SIZE);
    channel_count++;
    if (!(*why_not = dial_or_listen(shm)))
        return &shm->channel;
    shm_close(&shm->channel);
    return NULL;
}
