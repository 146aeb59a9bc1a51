/* The path between two processes of one host: a ring each way in a sealed memfd, and a Unix socket as the doorbell. */
#ifndef SDP_SHM_SHM_H
#define SDP_SHM_SHM_H

#include "sdp_core/base/clock.h"
#include "sdp_core/base/service.h"
#include "sdp_core/path/path.h"
#include "sdp_core/shm/layout.h"

enum { ONE_WAY_READS = 4, PREFETCH_AHEAD = 256 };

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
    struct watch link; /* the Unix socket */
    atomic_bool hung_up, corrupt;
    bool started, is_inheritable, is_taken_over;
    bool refuses_descriptors; /* the link: see peer_socket.h */
    atomic_bool reports_arrival;
    bool peer_lives; /* it outlasted our fence, so its ring may yet grow */

    /* Until it is open. */
    const struct rendezvous *rendezvous;
    struct watch listener;
    struct timer retry;
    unsigned retries;
    bool is_dialler;
};

extern const struct path shm_path __attribute__((visibility("hidden")));

struct channel *shm_open_channel(const struct rendezvous *rendezvous, enum reason *why_not);
void shm_close(struct channel *channel);
void shm_forked(void);
void shm_share_with_children(struct channel *channel);
void shm_disown(struct channel *channel);
bool shm_peer_has_closed(const struct rendezvous *rendezvous);

/* Lays the channel over the mapped memory. */
void shm_attach(struct shm_channel *shm, void *memory, size_t ring_size);

quick_call shm_send_tiny, shm_receive_tiny;

void shm_ring_if_armed(const struct shm_channel *shm, uint32_t arm);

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

/* Lets the reader see the bytes up to `end`, which were written near `at`. True if it sleeps. */
static inline bool shm_announce(struct lane *lane, const char *at, uint64_t end)
{
    /* The exchange below waits for every earlier store, so the next ones' lines should be ours already. */
#if defined(__x86_64__)
    __asm__("prefetchw %c1(%0)" : : "r"(at), "i"(PREFETCH_AHEAD));
#else
    __builtin_prefetch(at + PREFETCH_AHEAD, 1);
#endif
    /* Store, then look for a sleeper; the sleeper sets its RING_ON_ bit, then looks at `end`. */
    lane->end = end;
    return lane->signals & RING_ON_BYTES;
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
    return UNLIKELY(*shm->channel.signals & RING_ON_ROOM) && shm->channel.in.consumed >= shm->in->wake_at;
}

#endif
