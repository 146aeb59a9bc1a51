/* One connection's channel on the verbs path. Each part has one lock, and a file that owns it: sender.c, completions.c
 * for the receiver, queue_pair.c, zcopy.c, bulk.c, budget.c, parking.c and handshake.c. path.c owns the rest.
 * Locks, in order: the stream's, the completion queue's, the sender's. */
#ifndef SDP_VERBS_CHANNEL_H
#define SDP_VERBS_CHANNEL_H

#include "sdp_core/base/blocking.h"
#include "sdp_core/base/lock.h"
#include "sdp_core/cm/manager.h"
#include "sdp_core/cm/pairing.h"
#include "sdp_core/path/path.h"
#include "sdp_core/verbs/notice.h"
#include "sdp_core/verbs/zcopy_choice.h"

/* After BURST messages that the peer has not answered, small ones merge while the queue is busy. */
enum { BURST = 8, NOTICE_SLOTS = 256 };

/* All the memory that a channel pins until it carries bulk. It lacks relaxed ordering, for `struct freeze`'s sake. */
struct control_block {
    struct mailbox mailbox; /* the peer writes it */
    struct mailbox outbox;  /* what we write to the peer's */
    struct freeze read_back;
    uint64_t discarded;                                           /* the target of a read that only orders */
    uint32_t notices_in[NOTICE_SLOTS], notices_out[NOTICE_SLOTS]; /* where notices travel as sends */
    _Alignas(64) char stage_in[STAGE_SIZE], stage_out[STAGE_SIZE];
};

_Static_assert(sizeof(struct control_block) <= 16 << 10, "a channel starts with four pinned pages");

/* What waits for a free send slot, behind the payload that can go. Lower bits go first. */
enum due {
    DUE_CLAIM = 1 << 0,
    DUE_ACCEPT = 1 << 1,
    DUE_HELLO = 1 << 2,
    DUE_VERDICT = 1 << 3,
    DUE_CREDIT = 1 << 4,
    DUE_ANSWER = 1 << 5,
    DUE_OFFER = 1 << 6,
    DUE_FIRST_CONTROL = 1 << 7, /* times an enum control_message */
    DUE_IDLE = 1 << 13,
    DUE_PROBE = 1 << 14,
    DUE_STAGE_FREE = 1 << 15,
    DUE_RING = 1 << 16,
    DUE_DIRECT = 1 << 17,
    DUE_STAGED = 1 << 18,
    DUE_RING_WANTED = 1 << 19,
    DUE_STAGE_FULL = 1 << 20,
    DUE_BYE = 1 << 21,
    DUE_BEHIND_ALL_PAYLOAD = DUE_OFFER | DUE_IDLE, /* the others pass what waits for the peer's stage */
};

/* A work request's id. A send's is its number, and may have ID_READ_BACK. */
#define ID_READ_BACK (UINT64_C(1) << 32)
#define ID_SHARED_RECEIVE (UINT64_C(1) << 33)
#define ID_OWN_RECEIVE (UINT64_C(1) << 34) /* plus the slot */

/* The send queue, under its own lock. */
struct sender {
    struct lock lock;
    bool live;           /* connected, and not stopped */
    bool by_sends;       /* the peer wants notices as sends */
    atomic_bool stalled; /* something waits for a completion */
    unsigned due;
    uint32_t posted, signalled, completed; /* numbers of work requests */
    uint32_t depth, inline_size, ring_key, control_key;
    uint32_t notices;    /* sent as sends, each of which uses a receive of the peer's */
    uint32_t unreported; /* our own receives that are replaced, which the peer does not know yet */
    struct ibv_qp *qp;
    struct region peer_ring, peer_control;
    uint32_t quick_until; /* the last request that may be `quick`: inline, unsignalled, and mostly filled in */
    uint64_t quick_base, quick_end; /* up to that offset, the byte at N goes to the peer's address quick_base + N */
    struct ibv_sge quick_piece;
    struct ibv_send_wr quick, *refused;
    bool is_closed; /* BYE is due or sent, and nothing of that connection may follow it */
    bool parks;     /* as that says */
    uint32_t generation;

    /* The rest belongs to one connection. */
    _Atomic unsigned burst;          /* messages since the peer last sent one, or the queue was last idle */
    uint64_t start, sent, published; /* stream offsets */
    _Atomic uint64_t credit_sent;    /* how much of inbox.taken the peer knows */
    uint32_t verdict, answer, offer, offers;
    uint64_t frozen_at;
    bool said_idle, idle_is_in_flight;
    uint32_t idle_request; /* completes when the last IDLE has arrived */
    uint64_t idle_at;      /* `sent` when that was posted */

    bool is_direct;          /* payload goes from our ring to the peer's, not through the stages */
    bool awaits_stage;       /* a STAGE_FULL is due or unanswered */
    uint64_t stage_full_at;  /* `sent` when that was posted */
    uint64_t stage_free_at;  /* and when the last answered one was */
    uint32_t staged_request; /* completes when the adapter is done with our ring */
    size_t crowded;          /* bytes sent with half a stage or more unread; bulk.c resets these two */
    uint64_t stage_time;     /* spent waiting for the stage */
    uint64_t stage_awaited_since;
};

/* What the completion queue keeps for one channel, under its lock. */
struct receiver {
    struct inbox inbox;
    _Atomic uint64_t stamp_offset, stamp; /* see request_stamp in path.h; the offset counts as inbox.received does */
    struct completions *completions;
    struct receiver *next_in_bucket;
    uint32_t qpn;
    _Atomic unsigned waiting;  /* FOR_* bits: who is armed */
    _Atomic uint32_t sleeping; /* a futex */
    int64_t wanted_credit;
    bool frozen, sealed;
    atomic_bool open;   /* the stream may be called */
    atomic_bool broken; /* the peer has left this connection, or: */
    atomic_bool failed; /* the queue pair is of no more use, and later notices are ignored */
};

/* The verbs objects. They change under the control lock; but for `cm`, not while the channel is open. */
struct queue_pair {
    struct control_block *control;
    struct port *port;
    struct ibv_pd *domain;
    struct ibv_mr *memory;     /* the control block */
    struct cm_connection *cm;  /* once open, only of a manager that routes */
    union address local, peer; /* of the TCP connection */
    struct rail rail;          /* once connected */
    enum role role;
    uint8_t lid_offset;
    bool owns_receives;
    unsigned reserved_completions;
    char device[sizeof((struct port_info){0}).device];
};

/* The writer's side of zero-copy, under the outgoing lock. The reader's side is in the inbox. */
struct zcopy {
    bool peer_accepts, link_is_fast, is_chosen;
    unsigned misses;
    uint64_t started_at, round_trip;
    uint64_t copy_until; /* nothing is offered before this offset */
    uint64_t send_ends;  /* the send that `is_chosen` is about */
    struct zcopy_choice choice;
    struct ring spill; /* only after a zero-copy send has failed */
};

enum bulk_state { BULK_NONE, BULK_ASKED, BULK_REFUSED, BULK_DIRECT, BULK_ENDING };

/* The rings that are pinned. Under the control lock. */
struct bulk {
    struct ibv_mr *in, *out;
    struct blocking_call pinning; /* which sets one of them */
    bool pins_in;
    enum bulk_state state; /* of the outgoing direction */
    uint64_t counting_since;
    struct timer timer;
};

/* Under the control lock. */
struct parking {
    uint64_t proven_at; /* when the handshake that opened the channel began; else 0 */
    enum credential credential;
    bool is_orphan;                 /* a handshake whose connection has ended: its channel will be parked */
    struct verbs_channel *partner;  /* a client's attempt and the parked channel that it has claimed name each other */
    LIST_ENTRY(verbs_channel) link; /* while it is parked, or is a server's attempt */
};

enum channel_state {
    CHANNEL_FREE,
    CHANNEL_HANDSHAKING,
    CHANNEL_PARKED,
    CHANNEL_OPEN,
    CHANNEL_CLOSED,
    CHANNEL_DRAINING
};

struct verbs_channel {
    struct channel channel;
    _Alignas(64) struct sender sender;
    _Alignas(64) struct receiver receiver;
    _Atomic uint32_t signals;

    size_t credit_step; /* fixed once the channel has memory */

    struct queue_pair queue_pair;
    struct zcopy zcopy;
    struct bulk bulk;
    struct parking parking;
    LIST_ENTRY(verbs_channel) budget_link; /* while it has pinned memory */

    /* Under the control lock. */
    enum channel_state state;
    struct handshake *handshake; /* NULL once the channel is open or draining */
    struct timer timer;          /* from then on */
    uint64_t attempt_began, drain_began;
    LIST_ENTRY(verbs_channel) link;

    struct work_item work; /* last: it may still be queued when the rest is reused */
};

static inline struct verbs_channel *verbs_of(struct channel *channel)
{
    return (struct verbs_channel *)channel;
}

static inline struct verbs_channel *verbs_of_sender(const struct sender *sender)
{
    return CONTAINER_OF(sender, struct verbs_channel, sender);
}

static inline struct verbs_channel *verbs_of_receiver(const struct receiver *receiver)
{
    return CONTAINER_OF(receiver, struct verbs_channel, receiver);
}

static inline struct verbs_channel *verbs_of_queue_pair(const struct queue_pair *queue_pair)
{
    return CONTAINER_OF(queue_pair, struct verbs_channel, queue_pair);
}

static inline struct verbs_channel *verbs_of_zcopy(const struct zcopy *zcopy)
{
    return CONTAINER_OF(zcopy, struct verbs_channel, zcopy);
}

static inline struct region region_of(const struct ibv_mr *memory)
{
    return (struct region){(uintptr_t)memory->addr, memory->rkey, (uint32_t)memory->length};
}

static inline size_t memory_size(size_t ring_size)
{
    return 2 * ring_size + sizeof(struct control_block);
}

#endif
