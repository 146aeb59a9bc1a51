#include "sdp_core/shm/claim.h"

#include "sdp_core/base/memory_limits.h"
#include "sdp_core/shm/doorbells.h"
#include "sdp_core/shm/memory.h"
#include "sdp_core/shm/rendezvous.h"

/* Each claim in flight holds memory and two descriptors for as long as the peer likes. */
enum { POSTED_PEERS = 16, MOST_IN_FLIGHT = 16, MOST_DECLINES = 4, BUCKETS = 1024 };

static LIST_HEAD(, shm_channel) attempts[BUCKETS];
static unsigned attempt_count, urgent_count;

static bool is_client(const struct shm_channel *shm)
{
    return shm->rendezvous->role == ROLE_CLIENT;
}

/* FNV-1a */
static uint64_t hash(uint64_t sum, const void *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sum = (sum ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return sum;
}

static uint64_t hash_host(uint64_t sum, const union address *address)
{
    if (address->any.sa_family == AF_INET)
        return hash(sum, &address->v4.sin_addr, sizeof address->v4.sin_addr);
    return hash(sum, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
}

/* The client's port is added last, so that one host's connections to one server get different posts. */
static uint64_t key_of(const struct shm_channel *shm)
{
    const union address *client = is_client(shm) ? &shm->rendezvous->local : &shm->rendezvous->peer;
    const union address *server = is_client(shm) ? &shm->rendezvous->peer : &shm->rendezvous->local;
    uint64_t sum = hash_host(hash_host(UINT64_C(0xcbf29ce484222325), client), server);
    return hash(sum, &server->v4.sin_port, sizeof server->v4.sin_port) + address_port(client);
}

static struct shm_channel *find(uint64_t key, bool by_client)
{
    list_for_each (shm, LIST_FIRST(&attempts[key % BUCKETS]), attempt.of_key.le_next)
        if (shm->attempt.key == key && is_client(shm) == by_client)
            return shm;
    return NULL;
}

static void unpost(const struct shm_channel *shm, const struct peer *peer)
{
    _Atomic uint8_t *post = board_post(peer->board, shm->attempt.key);
    uint8_t ours = board_post_bit(shm->attempt.key, peer->side, is_client(shm));
    if (*post & ours)
        *post &= (uint8_t)~ours;
}

/* True if the peer has posted the other end. Then neither post is left. */
static bool post(const struct shm_channel *shm, const struct peer *peer)
{
    _Atomic uint8_t *post = board_post(peer->board, shm->attempt.key);
    uint8_t ours = board_post_bit(shm->attempt.key, peer->side, is_client(shm));
    uint8_t theirs = board_post_bit(shm->attempt.key, !peer->side, !is_client(shm));
    if (!(atomic_fetch_or(post, ours) & theirs))
        return false;
    *post &= (uint8_t) ~(ours | theirs);
    return true;
}

void claim_begin(struct shm_channel *shm)
{
    shm->attempt.key = key_of(shm);
    shm->attempt.is_urgent = shm->rendezvous->is_urgent;
    LIST_INSERT_HEAD(&attempts[shm->attempt.key % BUCKETS], shm, attempt.of_key);
    attempt_count++;
    urgent_count += shm->attempt.is_urgent;
}

/* A post that is left on an older peer's board costs that peer a claim in vain, at most. */
void claim_end(struct shm_channel *shm)
{
    unsigned count = 0;
    LIST_REMOVE(shm, attempt.of_key);
    attempt_count--;
    urgent_count -= shm->attempt.is_urgent;
    for (struct peer *peer = TAILQ_FIRST(&peers); peer && count++ < POSTED_PEERS; peer = TAILQ_NEXT(peer, of_all))
        unpost(shm, peer);
}

static void join(struct shm_channel *shm, struct peer *peer)
{
    shm->peer = peer;
    LIST_INSERT_HEAD(&peer->channels, shm, of_peer);
    timer_set(&peer->expiry, NEVER);
}

void claim_release(struct shm_channel *shm)
{
    struct peer *peer = shm->peer;
    if (shm->header) {
        doorbells_connect(shm, NULL);
        shm_hang_up(shm, END_CLOSED);
        shm_memory_unmap(shm->header, shm->mapped_size, shm->is_inheritable);
    } else if (peer) {
        TAILQ_REMOVE(&peer->unsent_claims, shm, attempt.of_unsent);
    }
    if (shm->header && peer)
        peer->channels_mapped--;
    shm->header = NULL;
    shm->peer = NULL;
    if (peer) {
        LIST_REMOVE(shm, of_peer);
        peer_expire_later(peer);
    }
}

/* A process leaves room for others: one channel for about every eight that it has. */
static enum reason limit_for(const struct peer *peer)
{
    return memory_limit_in_the_way(shm_channel_size(peer->ring_size), 1 + (peer_channels_of_process(peer) + 2) / 8);
}

static bool map(struct shm_channel *shm, struct peer *peer, int fd)
{
    void *memory = shm_memory_map(fd, shm_channel_size(peer->ring_size));
    if (memory)
        shm_attach(shm, memory, peer->ring_size);
    peer->channels_mapped += !!memory;
    return memory;
}

/* A peer that has left, or does not read, is no cause to end the attempt: another may have the connection. */
static enum reason send_with_proof(struct shm_channel *shm, const struct message *message, long memory)
{
    struct passed passed = {-1, (int)memory, -1};
    long result = proof_make(*shm->rendezvous->socket, &shm->peer->ends, &passed.proof)
                      ?: message_send(shm->peer->link.fd, message, passed);
    passed_close(&passed);
    if (result == -EPIPE || result == -EAGAIN)
        return REASON_NO_PEER;
    return result ? reason_of_error(result) : REASON_NONE;
}

static enum reason send_claim(struct shm_channel *shm)
{
    struct peer *peer = shm->peer;
    enum reason limit = limit_for(peer);
    if (limit)
        return limit;
    long memory = shm_memory_create(shm_channel_size(peer->ring_size));
    if (memory < 0)
        return reason_of_error(memory);
    if (!map(shm, peer, (int)memory)) {
        SYS(close, memory);
        return REASON_RESOURCES;
    }
    TAILQ_REMOVE(&peer->unsent_claims, shm, attempt.of_unsent);
    shm->attempt.serial = ++peer->last_serial;
    struct message claim = {MESSAGE_CLAIM, is_client(shm), (uint16_t)shm->id, shm->attempt.serial, shm->attempt.key};
    enum reason failure = send_with_proof(shm, &claim, memory);
    peer->claims_in_flight += !failure;
    if (failure != REASON_NO_PEER)
        return failure;
    claim_release(shm);
    return REASON_NONE;
}

enum reason claim_from(struct shm_channel *shm, struct peer *peer)
{
    if (shm->peer == peer || !proof_is_peers_user(shm->rendezvous, &shm->attempt.tcp_peer, &peer->ends))
        return REASON_NONE;
    claim_release(shm);
    join(shm, peer);
    TAILQ_INSERT_TAIL(&peer->unsent_claims, shm, attempt.of_unsent);
    return peer->claims_in_flight < MOST_IN_FLIGHT ? send_claim(shm) : REASON_NONE;
}

static enum reason post_and_claim(struct shm_channel *shm, struct peer *peer)
{
    bool is_posted = !shm->peer && peer_takes_claims(peer) &&
                     proof_link_fits(shm->rendezvous, &shm->attempt.tcp_peer, &peer->ends) && peer_check_key(peer) &&
                     post(shm, peer);
    return is_posted && shm->attempt.declines < MOST_DECLINES ? claim_from(shm, peer) : REASON_NONE;
}

enum reason claim_post(struct shm_channel *shm)
{
    enum reason failure = REASON_NONE;
    struct peer *peer = TAILQ_FIRST(&peers);
    for (unsigned count = 0; peer && !shm->peer && !failure && count < POSTED_PEERS; count++) {
        failure = post_and_claim(shm, peer);
        peer = TAILQ_NEXT(peer, of_all);
    }
    return failure;
}

static void fail_if(struct shm_channel *shm, enum reason failure)
{
    if (failure)
        path_events.failed(&shm->channel, failure);
}

void claim_post_all(struct peer *new_peer)
{
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)
        list_for_each (shm, LIST_FIRST(&attempts[bucket]), attempt.of_key.le_next)
            fail_if(shm, post_and_claim(shm, new_peer));
}

static void open_channel(struct shm_channel *shm, unsigned their_id)
{
    rendezvous_end(shm);
    claim_end(shm);
    shm->is_open = true;
    shm->their_id = their_id;
    doorbells_connect(shm, shm->peer);
    peer_note_opened(shm->peer);
    path_events.opened(&shm->channel);
}

static enum reason check_proof(struct shm_channel *shm, const struct peer *peer, int proof)
{
    if (!proof_is_peers_user(shm->rendezvous, &shm->attempt.tcp_peer, &peer->ends))
        return REASON_UNPROVEN;
    return proof_check(&shm->attempt.tcp_peer, &peer->ends, proof);
}

/* When claims cross, the client's stands. They may cross on two links to one process. */
static bool outranks_claims_of(const struct shm_channel *shm, const struct peer *peer)
{
    return is_client(shm) && shm->header && shm->peer->ends.peer_process == peer->ends.peer_process;
}

/* REASON_NO_PEER and REASON_UNPROVEN leave the attempt to go on. */
static enum reason accept_claim(struct shm_channel *shm, struct peer *peer, struct message answer,
                                const struct passed *passed)
{
    if (!shm || peer->is_retired || !peer_check_key(peer) || outranks_claims_of(shm, peer))
        return REASON_NO_PEER;
    enum reason failure = check_proof(shm, peer, passed->proof);
    if (failure)
        return failure;
    claim_release(shm);
    if ((failure = limit_for(peer)))
        return failure;
    if (!map(shm, peer, passed->memory))
        return REASON_RESOURCES;
    join(shm, peer);
    answer.type = MESSAGE_ACCEPT;
    answer.id = (uint16_t)shm->id;
    failure = shm->in->state == END_OPEN ? send_with_proof(shm, &answer, -1) : REASON_NO_PEER;
    if (failure)
        claim_release(shm);
    return failure;
}

static void answer_claim(struct peer *peer, struct message claim, const struct passed *passed)
{
    struct shm_channel *shm = find(claim.key, !claim.by_client);
    enum reason failure = accept_claim(shm, peer, claim, passed);
    if (!failure) {
        open_channel(shm, claim.id);
        return;
    }
    claim.type = MESSAGE_DECLINE;
    message_send(peer->link.fd, &claim, NOTHING_PASSED);
    if (failure != REASON_NO_PEER && failure != REASON_UNPROVEN)
        path_events.failed(&shm->channel, failure);
}

static void take_answer(struct peer *peer, const struct message *answer, int proof)
{
    struct shm_channel *shm = find(answer->key, answer->by_client);
    bool is_accepted = answer->type == MESSAGE_ACCEPT;
    if (!shm || shm->peer != peer || !shm->header || shm->attempt.serial != answer->serial) {
        if (is_accepted) /* we have closed that memory, and only now learn whom to tell */
            doorbells_ring(peer, SERVICE_DOORBELL, answer->id);
        return;
    }
    enum reason failure = is_accepted ? check_proof(shm, peer, proof) : REASON_UNPROVEN;
    if (!failure) {
        open_channel(shm, answer->id);
        return;
    }
    claim_release(shm);
    if (is_accepted)
        doorbells_ring(peer, SERVICE_DOORBELL, answer->id);
    shm->attempt.declines++;
    fail_if(shm, failure == REASON_UNPROVEN ? claim_post(shm) : failure);
}

void claim_receive(struct peer *peer, const struct message *message, const struct passed *passed)
{
    if (message->type == MESSAGE_CLAIM) {
        answer_claim(peer, *message, passed);
        return;
    }
    peer->claims_in_flight -= !!peer->claims_in_flight;
    take_answer(peer, message, passed->proof);
    for (struct shm_channel *shm; peer->claims_in_flight < MOST_IN_FLIGHT && (shm = TAILQ_FIRST(&peer->unsent_claims));)
        fail_if(shm, send_claim(shm));
}

bool claim_any_is_urgent(void)
{
    return urgent_count;
}

void claim_forked(void (*forget)(struct shm_channel *))
{
    for (size_t bucket = 0; attempt_count && bucket < BUCKETS; bucket++) {
        list_for_each (shm, LIST_FIRST(&attempts[bucket]), attempt.of_key.le_next)
            forget(shm);
        LIST_INIT(&attempts[bucket]);
    }
    attempt_count = urgent_count = 0;
}
