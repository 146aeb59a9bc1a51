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

static bool has_peer_for(const struct rendezvous *rendezvous, const struct tcp_peer *tcp_peer)
{
    list_for_each (peer, TAILQ_FIRST(&peers), of_all.tqe_next)
        if (peer_takes_claims(peer) && proof_link_fits(rendezvous, tcp_peer, &peer->ends))
            return true;
    return false;
}

static enum reason obstacle(const struct rendezvous *rendezvous, struct tcp_peer *tcp_peer)
{
    long found = -EPERM;
    if (!seccomp_forbids(CALLS_OF_SHM)) {
        proof_prepare();
        found = proof_find_peer(rendezvous, tcp_peer);
    }
    tcp_peer->is_elsewhere = found < 0 && !rendezvous_is_local(rendezvous);
    if (tcp_peer->is_elsewhere)
        return has_peer_for(rendezvous, tcp_peer) ? REASON_NONE : REASON_NO_PATH;
    return found < 0 && found != -ESRCH ? reason_of_error(found) : REASON_NONE;
}

static bool has_room(void)
{
    return channel_count < MOST_CHANNELS && shm_memory_has_room(shm_channel_size(conf_settings()->ring_size));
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

static struct channel *begin_attempt(const struct rendezvous *rendezvous, struct tcp_peer tcp_peer,
                                     enum reason *why_not)
{
    struct shm_channel *shm = has_room() ? take() : NULL;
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

struct channel *shm_open_channel(const struct rendezvous *rendezvous, enum reason *why_not)
{
    struct tcp_peer tcp_peer = {0};
    *why_not = obstacle(rendezvous, &tcp_peer);
    return *why_not ? NULL : begin_attempt(rendezvous, tcp_peer, why_not);
}

struct channel *shm_open_between_namespaces(const struct rendezvous *rendezvous, enum reason *why_not)
{
    if (!conf_settings()->shm_folder)
        *why_not = REASON_NO_FOLDER;
    else if (seccomp_forbids(CALLS_OF_SHM) || !seccomp_allows(CALLS_OF_FOLDER))
        *why_not = REASON_FORBIDDEN;
    else
        return begin_attempt(rendezvous, (struct tcp_peer){.is_elsewhere = true}, why_not);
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
    introduction_forked();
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
