/* A channel's life, from the attempt to its close, and what a fork does to it. */
#include "sdp_core/base/pool.h"
#include "sdp_core/base/seccomp.h"
#include "sdp_core/shm/claim.h"
#include "sdp_core/shm/doorbells.h"
#include "sdp_core/shm/memory.h"
#include "sdp_core/shm/rendezvous.h"

/* Each is a mapping, and the program has only 65,530. */
enum { MOST_CHANNELS = 20000 };

static struct pool pool = {.size = sizeof(struct shm_channel)};
static unsigned channel_count;

static enum reason obstacle(const struct rendezvous *rendezvous, struct tcp_peer *tcp_peer)
{
    long found = -EPERM;
    if (!seccomp_forbids(CALLS_OF_SHM)) {
        proof_prepare();
        found = proof_find_peer(rendezvous, tcp_peer);
    }
    if (found < 0 && !rendezvous_is_local(rendezvous))
        return REASON_NO_PATH;
    if (found < 0 && found != -ESRCH)
        return reason_of_error(found);
    return channel_count < MOST_CHANNELS && shm_memory_has_room(shm_channel_size(conf_settings()->ring_size))
               ? REASON_NONE
               : REASON_RESOURCES;
}

static struct shm_channel *take(void)
{
    struct shm_channel *shm = pool_take(&pool);
    if (!shm || doorbells_enrol(shm))
        return shm;
    pool_give(&pool, shm);
    return NULL;
}

static void give(struct shm_channel *shm)
{
    pool_give(&pool, shm);
}

struct channel *shm_open_channel(const struct rendezvous *rendezvous, enum reason *why_not)
{
    struct tcp_peer tcp_peer = {0};
    if ((*why_not = obstacle(rendezvous, &tcp_peer)))
        return NULL;
    struct shm_channel *shm = take();
    if (!shm) {
        *why_not = REASON_RESOURCES;
        return NULL;
    }
    memset(shm, 0, offsetof(struct shm_channel, waking));
    shm->channel.path = &shm_path;
    shm->rendezvous = rendezvous;
    shm->attempt.tcp_peer = tcp_peer;
    /* No marker is ever sent on this path, but the zeros of a raw write must not look like one. */
    memcpy(shm->channel.secret,
           "\xf5\xc1"
           "no marker here",
           SECRET_SIZE);
    channel_count++;
    claim_begin(shm);
    if (!(*why_not = rendezvous_begin(shm)))
        return &shm->channel;
    shm_close(&shm->channel);
    return NULL;
}

void shm_close(struct channel *channel)
{
    struct shm_channel *shm = shm_of(channel);
    if (shm->is_taken_over) /* for its former owner, with whom we share the word */
        *channel->signals |= SIGNAL_PEER_CHANGED;
    if (!shm->is_open) {
        rendezvous_end(shm);
        claim_end(shm);
    }
    claim_release(shm);
    channel_count -= !shm->is_taken_over;
    give(shm);
}

void shm_forget_peers(void)
{
    peers_retire();
    rendezvous_listen_anew();
    proof_retire();
}

void shm_forked(void)
{
    channel_count = 0;
    peers_forked();
    claim_forked(give);
    rendezvous_forked();
    doorbells_forked();
    proof_forked();
    shm_memory_forked();
}

void shm_share_with_children(struct channel *channel)
{
    struct shm_channel *shm = shm_of(channel);
    if (!shm->is_inheritable)
        shm_memory_keep_in_children(shm->header, shm->mapped_size);
    shm->is_inheritable = true;
}

void shm_disown(struct channel *channel)
{
    struct shm_channel *shm = shm_of(channel);
    if (shm->is_inheritable)
        shm_memory_unmap(shm->header, shm->mapped_size, true);
    give(shm);
}

bool shm_peer_has_closed(const struct rendezvous *rendezvous)
{
    return rendezvous_is_local(rendezvous) && proof_peer_has_closed(rendezvous);
}
