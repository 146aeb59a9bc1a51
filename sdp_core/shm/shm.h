/* The path between two processes of one host: a ring each way in a sealed memfd. See peer.h for the rest. */
#ifndef SDP_SHM_SHM_H
#define SDP_SHM_SHM_H

#include "sdp_core/base/clock.h"
#include "sdp_core/base/lock.h"
#include "sdp_core/base/service.h"
#include "sdp_core/path/path.h"
#include "sdp_core/shm/folder.h"
#include "sdp_core/shm/introduction.h"
#include "sdp_core/shm/layout.h"
#include "sdp_core/shm/proof.h"

enum { ONE_WAY_READS = 4 };

/* A channel until it is open. Under the control lock. */
struct attempt {
    struct tcp_peer tcp_peer;

    /* claim.c's. A channel that has a peer is being claimed, and once it has memory the claim has been sent. */
    uint64_t key;
    uint32_t serial;
    unsigned declines;
    bool is_urgent;
    LIST_ENTRY(shm_channel) of_key;
    TAILQ_ENTRY(shm_channel) of_unsent;

    /* rendezvous.c's. */
    struct watch listener, link;
    struct link_ends ends;
    struct timer retry;
    unsigned retries;
    bool is_dialler;
    uint64_t listening_since;
    TAILQ_ENTRY(shm_channel) of_listeners;
    struct folder_entry entry; /* between namespaces: the one that we listen on, or have dialled */
    struct introduction introduction;
    unsigned failed_probes;
};

struct shm_channel {
    struct channel channel;

    /* Under the incoming lock. */
    struct lane *in;
    uint64_t arrived;       /* in->end, checked */
    uint64_t cursor;        /* what in->cursor must hold */
    unsigned one_way_reads; /* looks that found several messages, since our last send */
    uint64_t end_at_last_read, last_find, next_look;

    /* Under the outgoing lock. */
    _Alignas(64) struct lane *out;
    uint64_t tiny_limit; /* below this offset a tiny message has room, and does not wrap */
    uintptr_t tiny_base; /* and lies at this address plus its offset */

    struct shm_header *header;
    size_t mapped_size;
    struct peer *peer; /* NULL in a forked child */
    LIST_ENTRY(shm_channel) of_peer;
    unsigned their_id;
    atomic_bool corrupt;
    atomic_bool is_relayed, reports_arrival; /* why doorbell 0 is armed */
    bool is_open, started, hung_up, is_inheritable, is_taken_over;
    bool peer_lives; /* it outlasted our fence, so its ring may yet grow */

    const struct rendezvous *rendezvous;
    struct attempt attempt;

    /* doorbells.c's. Any peer can name any id, so these outlast the channel. */
    struct lock waking;
    const struct peer *woken_by;
    unsigned id;
};

extern const struct path shm_path __attribute__((visibility("hidden")));

struct channel *shm_open_channel(const struct rendezvous *rendezvous, enum reason *why_not);
struct channel *shm_open_between_namespaces(const struct rendezvous *rendezvous, enum reason *why_not);
void shm_close(struct channel *channel);
void shm_forget_peers(void);
void shm_forked(void);
void shm_share_with_children(struct channel *channel);
void shm_disown(struct channel *channel);
bool shm_peer_has_closed(const struct rendezvous *rendezvous);

/* Lays the channel over the mapped memory. */
void shm_attach(struct shm_channel *shm, void *memory, size_t ring_size);

quick_call shm_send_tiny, shm_receive_tiny;

/* `sleepers` is await_bytes or await_room. */
void shm_ring_sleepers(const struct shm_channel *shm, _Atomic uint64_t *sleepers);
/* Has the other end read our state: wakes its service thread, and its sleepers. */
void shm_tell(const struct shm_channel *shm);
void shm_hang_up(struct shm_channel *shm, enum end_state state);

static inline struct shm_channel *shm_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct shm_channel, channel);
}

static inline bool shm_wants_stamp(const struct lane *lane, uint64_t offset)
{
    return UNLIKELY(atomic_load_explicit(&lane->stamp_offset, memory_order_relaxed) == offset);
}

static inline void shm_stamp(struct lane *lane)
{
    atomic_store_explicit(&lane->stamp, clock_now(), memory_order_relaxed);
}

/* Lets the reader see the bytes up to `end`. True if it sleeps. */
static inline bool shm_announce(struct lane *lane, uint64_t end)
{
    /* Store, then look for a sleeper; the sleeper sets its bit, then looks at `end`. */
    lane->end = end;
    return lane->await_bytes;
}

/* A copy counts only if the cursor advances: otherwise the lane has frozen, and the bytes come again by TCP. */
static inline bool shm_advance(struct shm_channel *shm, uint64_t consumed)
{
    uint64_t expected = shm->cursor;
    uint64_t cursor = (consumed << LANE_STATE_BITS) + (LANE_READY | LANE_STARTED);
    if (UNLIKELY(!atomic_compare_exchange_strong(&shm->in->cursor, &expected, cursor)))
        return false;
    shm->cursor = cursor;
    shm->channel.in.consumed = consumed;
    return true;
}

static inline bool shm_writer_awaits_us(const struct shm_channel *shm)
{
    return UNLIKELY(shm->out->await_room) && shm->channel.in.consumed >= shm->in->wake_at;
}

#endif
