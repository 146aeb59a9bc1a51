#include "sdp_core/shm/peer.h"

#include "sdp_core/base/keyring.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/peer_socket.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/shm/memory.h"
#include "sdp_core/shm/shm.h"

#define IDLE_TIME (5 * SECOND)
#define SURVEY_INTERVAL SECOND
/* For the sleepers, without whose descriptors a peer is of no use. */
enum { SPARED_DESCRIPTORS = 2 };

struct peer_list peers = TAILQ_HEAD_INITIALIZER(peers);
static struct pool pool = {.size = sizeof(struct peer)};

static void close_doorbells(struct peer *peer)
{
    for (unsigned number = 1; number < peer->doorbell_count; number++) {
        struct doorbell *doorbell = &peer->doorbells[number].doorbell;
        lock_take(&doorbell->lock);
        doorbell->answer = NULL;
        doorbell->user = NULL;
        lock_drop(&doorbell->lock);
        own_fd_disown(doorbell->fd);
        peer_socket_close(doorbell->fd);
    }
    for (unsigned number = 1; number < peer->their_doorbell_count; number++) {
        own_fd_disown(peer->their_doorbells[number]);
        peer_socket_close_shared(peer->their_doorbells[number]);
    }
}

static void forget(struct peer *peer)
{
    peer->board = NULL;
    TAILQ_REMOVE(&peers, peer, of_all);
    pool_give(&pool, peer);
}

static void destroy(struct peer *peer)
{
    peer_socket_close_link(&peer->link); /* with a shutdown: a fresh child may hold the socket open */
    close_doorbells(peer);
    timer_set(&peer->resume, NEVER);
    timer_set(&peer->expiry, NEVER);
    shm_memory_unmap(peer->board, sizeof *peer->board, false);
    forget(peer);
}

static void expiry_due(struct timer *timer)
{
    destroy(CONTAINER_OF(timer, struct peer, expiry));
}

void peer_expire_later(struct peer *peer)
{
    if (LIST_EMPTY(&peer->channels))
        timer_set(&peer->expiry, clock_now() + (peer_takes_claims(peer) ? IDLE_TIME : 0));
}

struct peer *peer_create(int *link, const struct link_ends *ends, struct board *board, unsigned side, size_t ring_size)
{
    struct peer *peer = pool_take(&pool);
    if (!peer)
        return NULL;
    memset(&peer->link, 0, sizeof *peer - offsetof(struct peer, link));
    own_fd_rehome(&peer->link.fd, link);
    peer->ends = *ends;
    peer->expiry.due = expiry_due;
    peer->board = board;
    peer->side = side;
    peer->ring_size = ring_size;
    peer->doorbell_count = peer->their_doorbell_count = 1;
    TAILQ_INIT(&peer->unsent_claims);
    TAILQ_INSERT_HEAD(&peers, peer, of_all);
    peer_expire_later(peer);
    return peer;
}

void peer_note_opened(struct peer *peer)
{
    peer->channels_opened++;
    TAILQ_REMOVE(&peers, peer, of_all);
    TAILQ_INSERT_HEAD(&peers, peer, of_all);
}

bool peer_takes_claims(const struct peer *peer)
{
    return !peer->hung_up && !peer->is_retired && !peer->board->sides[!peer->side].is_retired;
}

static bool is_same_process(const struct peer *peer, const struct link_ends *ends)
{
    return ends->peer_process && peer->ends.peer_process == ends->peer_process;
}

unsigned peer_channels_of_process(const struct peer *peer)
{
    unsigned count = 0;
    list_for_each (other, TAILQ_FIRST(&peers), of_all.tqe_next)
        count += other == peer || is_same_process(other, &peer->ends) ? other->channels_mapped : 0;
    return count;
}

static bool joins_same_hosts(const struct link_ends *a, const struct link_ends *b)
{
    return !a->is_elsewhere ||
           (a->trust == b->trust && address_same_host(&a->local, &b->local) && address_same_host(&a->peer, &b->peer));
}

struct peer *peer_find(const struct link_ends *ends)
{
    list_for_each (peer, TAILQ_FIRST(&peers), of_all.tqe_next)
        if (is_same_process(peer, ends) && peer->ends.peer_user == ends->peer_user &&
            joins_same_hosts(&peer->ends, ends) && peer_takes_claims(peer))
            return peer;
    return NULL;
}

/* A process is several peers if it keeps retiring them. */
static bool is_within_share(const struct link_ends *ends)
{
    unsigned held = 0;
    list_for_each (peer, TAILQ_FIRST(&peers), of_all.tqe_next)
        held += is_same_process(peer, ends) ? peer->doorbell_count + peer->their_doorbell_count - 1 : 0;
    return held <= own_fd_budget() / 2;
}

static void retire(struct peer *peer)
{
    peer->is_retired = true;
    peer->board->sides[peer->side].is_retired = true;
}

bool peer_check_key(struct peer *peer)
{
    if (!peer->ends.is_elsewhere || peer->ends.trust != TRUST_KEY)
        return true;
    if (!service_is_this_thread() && !keyring_is_fresh())
        return false;
    if (service_is_this_thread())
        keyring_load();
    if (peer->ends.key_generation == keyring_generation)
        return true;
    retire(peer);
    peer_expire_later(peer);
    return false;
}

static uint64_t count_bytes(const struct peer *peer)
{
    uint64_t sum = peer->channels_opened;
    list_for_each (shm, LIST_FIRST(&peer->channels), of_peer.le_next)
        sum += shm->is_open ? shm->in->end + shm->out->end : 0;
    return sum;
}

/* One whose connections have carried nothing since the last survey. */
static void evict_idle_peer(void)
{
    static uint64_t surveyed_at;
    uint64_t now = clock_now();
    if (now < surveyed_at + SURVEY_INTERVAL)
        return;
    surveyed_at = now;
    struct peer *idle = NULL;
    list_for_each (peer, TAILQ_FIRST(&peers), of_all.tqe_next) {
        uint64_t bytes = count_bytes(peer);
        idle = bytes && bytes == peer->bytes_at_survey ? peer : idle;
        peer->bytes_at_survey = bytes;
    }
    if (!idle)
        return;
    retire(idle);
    list_for_each (shm, LIST_FIRST(&idle->channels), of_peer.le_next)
        if (shm->is_open)
            path_events.give_way(&shm->channel, REASON_DESCRIPTOR_LIMIT);
}

bool peers_make_room(const struct link_ends *ends, unsigned held)
{
    unsigned needed = PEER_DESCRIPTORS + SPARED_DESCRIPTORS - held;
    if (ends && !is_within_share(ends))
        return false;
    if (own_fd_room() >= needed)
        return true;
    alarms_close_spares();
    for (struct peer *peer = TAILQ_LAST(&peers, peer_list), *newer; peer; peer = newer) {
        newer = TAILQ_PREV(peer, peer_list, of_all);
        if (LIST_EMPTY(&peer->channels) && (peer->channels_opened || !peer_takes_claims(peer)) &&
            own_fd_room() < needed)
            destroy(peer);
    }
    if (own_fd_room() >= needed)
        return true;
    evict_idle_peer();
    return false;
}

void peers_retire(void)
{
    list_for_each (peer, TAILQ_FIRST(&peers), of_all.tqe_next) {
        retire(peer);
        if (LIST_EMPTY(&peer->channels))
            destroy(peer);
    }
}

void peers_forked(void)
{
    list_for_each (peer, TAILQ_FIRST(&peers), of_all.tqe_next) {
        list_for_each (shm, LIST_FIRST(&peer->channels), of_peer.le_next)
            shm->peer = NULL;
        memset(peer->doorbells, 0, sizeof peer->doorbells);
        forget(peer);
    }
}
