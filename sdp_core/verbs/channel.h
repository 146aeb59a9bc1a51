/* One connection's channel on the verbs path, and what the files of this folder ask of each other.
 * Locks, in order: the stream's, the completion queue's, the sender's. */
#ifndef SDP_VERBS_CHANNEL_H
#define SDP_VERBS_CHANNEL_H

#include "sdp_core/base/lock.h"
#include "sdp_core/cm/manager.h"
#include "sdp_core/path.h"
#include "sdp_core/verbs/notice.h"

/* After BURST messages that the peer has not answered, small ones merge while the queue is busy. */
enum { BURST = 8, NOTICE_SLOTS = 256 };

/* The registered memory is the incoming ring, the outgoing ring, and this. */
struct control_block {
    struct mailbox mailbox; /* the peer writes it */
    struct mailbox outbox;  /* what we write to the peer's */
    struct freeze read_back;
    uint64_t discarded;                                           /* the target of a read that only orders */
    uint32_t notices_in[NOTICE_SLOTS], notices_out[NOTICE_SLOTS]; /* where notices travel as sends */
};

/* What waits for a free send slot, behind the payload. Lower bits go first. */
enum due {
    DUE_HELLO = 1 << 0,
    DUE_VERDICT = 1 << 1,
    DUE_CREDIT = 1 << 2,
    DUE_ANSWER = 1 << 3,
    DUE_OFFER = 1 << 4,
    DUE_FIRST_WORD = 1 << 5, /* times an enum word */
    DUE_IDLE = 1 << 11,
    DUE_PROBE = 1 << 12,
    DUE_BYE = 1 << 13,
};

/* A work request's id. A send's is its number, and may have ID_READ_BACK. */
#define ID_READ_BACK (UINT64_C(1) << 32)
#define ID_SHARED_RECEIVE (UINT64_C(1) << 33)
#define ID_OWN_RECEIVE (UINT64_C(1) << 34) /* plus the slot */

struct sender {
    struct lock lock;
    bool live;              /* connected, and not stopped */
    bool by_sends;          /* the peer wants notices as sends */
    atomic_bool stalled;    /* something waits for a completion */
    _Atomic unsigned burst; /* messages since the peer last sent one, or the queue was last idle */
    unsigned due;
    uint32_t posted, signalled, completed; /* numbers of work requests */
    uint32_t depth, inline_size, local_key;
    uint64_t sent, published;     /* stream offsets */
    _Atomic uint64_t credit_sent; /* how much of inbox.taken the peer knows */
    struct ibv_qp *qp;
    struct region peer;
    uint32_t quick_until; /* the last request that may be `quick`: inline, unsignalled, and mostly filled in */
    struct ibv_sge quick_piece;
    struct ibv_send_wr quick, *refused;
    uint32_t verdict, answer, offer, offers;
    uint64_t frozen_at;
    bool said_idle;
    uint32_t idle_request; /* completes when the last IDLE has arrived */
    uint64_t idle_at;      /* `sent` when that was posted */
};

enum phase {
    PHASE_FREE,
    PHASE_WAITING,        /* the listener awaits a REQUEST; the connector, its next round */
    PHASE_CONNECTING,     /* the connector awaits cm_ready */
    PHASE_REQUESTED,      /* and then the REPLY */
    PHASE_REPLIED,        /* the listener awaits the CONFIRM */
    PHASE_AUTHENTICATING, /* the queue pair is connected, and the proofs are on their way */
    PHASE_OPEN,
    PHASE_FAILED,
    PHASE_CLOSED,
    PHASE_DRAINING, /* the last notices are going out */
};

struct queue_pair_name {
    uint32_t qpn;
    uint32_t lid;
    uint8_t gid[16];
};

/* What the two ends have agreed so far. */
struct terms {
    uint8_t request_nonce[NONCE_SIZE], reply_nonce[NONCE_SIZE];
    struct queue_pair_name names[2]; /* by enum role */
    struct port_info peer_port;      /* unless the manager routes */
    enum manager manager;
    uint8_t mtu, lid_offset, peer_flags;
    bool has_hello, has_verdict;
};

/* Masks have a bit for each manager. */
struct connecting {
    uint8_t viable, tried, put_last, refused_once;
    bool peer_listens, is_active, queued, was_refused;
    struct port_info offered[MAX_PORTS];
    uint64_t pause;
    TAILQ_ENTRY(verbs_channel) link;
};

struct listening {
    void *handles[MANAGER_COUNT];
    bool listed;
    LIST_ENTRY(verbs_channel) link;
};

struct verbs_channel {
    struct channel channel;
    _Alignas(64) struct sender sender;

    /* Under the completion queue's lock. */
    _Alignas(64) struct inbox inbox;
    _Atomic uint64_t stamp_offset, stamp; /* see request_stamp in path.h; the offset counts as inbox.received does */
    struct completions *completions;
    struct control_block *control;
    struct verbs_channel *next_in_bucket;
    uint32_t qpn;
    _Atomic unsigned waiting;  /* FOR_* bits: who is armed */
    _Atomic uint32_t sleeping; /* a futex */
    int64_t wanted_credit;
    bool frozen, sealed;
    atomic_bool open;   /* the stream may be called */
    atomic_bool broken; /* later notices are ignored */
    _Atomic uint32_t signals;

    /* Under the direction locks. */
    size_t credit_step;
    bool announced_start;
    uint64_t started_at, round_trip;
    uint64_t copy_until; /* nothing is offered before this offset */
    unsigned misses;
    bool link_is_fast;
    struct ring spill; /* only after a zero-copy send has failed */

    /* Under the control lock. */
    enum phase phase;
    uint64_t attempt_began;
    unsigned extensions;
    struct meeting meeting;
    enum credential credential;
    struct terms terms;
    struct connecting connecting;
    struct listening listening;
    struct cm_connection *cm;
    struct port *port;
    struct ibv_pd *domain;
    struct ibv_mr *memory;
    bool owns_receives;
    unsigned reserved_completions;
    char device[sizeof((struct port_info){0}).device];
    struct timer timer;
    uint64_t drain_began;
    bool expects_room, giving_way;
    uint64_t traffic_seen, idle_since;
    LIST_ENTRY(verbs_channel) link, budget_link;

    struct errand errand; /* last: it may still be queued when the rest is reused */
};

static inline struct verbs_channel *verbs_of(struct channel *channel)
{
    return (struct verbs_channel *)channel;
}

static inline size_t memory_size(size_t ring_size)
{
    return 2 * ring_size + sizeof(struct control_block);
}

/* path.c */

extern const struct path verbs_path __attribute__((visibility("hidden")));

/* The link is of no more use. From any thread, under any lock. */
void verbs_break(struct verbs_channel *self);
/* Has the stream or the handshake look at the inbox. */
void verbs_report(struct verbs_channel *self);
/* The kernel refuses this process's descriptors, as after setuid. */
void verbs_forbid(void);

/* data.c */

void verbs_publish(struct channel *channel, uint64_t from);
void verbs_collect_credit(struct channel *channel);
size_t verbs_readable(struct channel *channel);
size_t verbs_take(struct channel *channel, void *bytes, size_t count);
quick_call verbs_send_tiny, verbs_receive_tiny;
size_t verbs_peek(struct channel *channel, void *bytes, size_t count, size_t skip);
void verbs_consume(struct verbs_channel *self, size_t count);

/* sender.c */

/* Sends what is due, now or as soon as there is room. Holding no lock of the path's. */
void sender_schedule(struct verbs_channel *self, unsigned due);
bool verbs_confirm_delivery(struct channel *channel);
/* Under the completion queue's lock. */
void sender_complete(struct verbs_channel *self, uint64_t id);
/* Under the sender's lock. */
void sender_flush(struct verbs_channel *self);
void sender_flush_and_unlock(struct verbs_channel *self);
void sender_start(struct sender *sender, const struct region *peer);
void sender_stop(struct sender *sender);
void sender_fail(struct verbs_channel *self, int error);
bool sender_has_room(const struct sender *sender);
void sender_write(struct verbs_channel *self, struct ibv_sge from, uint64_t to, uint32_t key, uint32_t notice,
                  unsigned flags);
void sender_submit(struct verbs_channel *self, struct ibv_send_wr *request, unsigned flags);

static inline uint32_t sender_notice_with_credit(struct verbs_channel *self, size_t length)
{
    uint64_t credit_sent = RELAXED(self->sender.credit_sent);
    size_t credit = least(ACQUIRE(self->inbox.taken) - credit_sent, MAX_PIGGYBACK_CREDIT);
    RELEASE(self->sender.credit_sent, credit_sent + credit);
    return notice_of_payload(length, credit);
}

/* control.c: under the sender's lock. */

void sender_post_due(struct verbs_channel *self, enum due due);
void sender_post_as_send(struct verbs_channel *self, uint32_t notice, unsigned flags);

/* zcopy.c */

size_t zcopy_send(struct channel *channel, const void *bytes, size_t count);
size_t zcopy_receive(struct channel *channel, void *bytes, size_t count);
bool zcopy_is_on(void);

/* queue_pair.c: on the service thread, but for queue_pair_stop. */

bool queue_pair_create(struct verbs_channel *self, struct port *port);
bool queue_pair_add_memory(struct verbs_channel *self, size_t ring_size);
bool queue_pair_connect(struct verbs_channel *self);
bool queue_pair_post_receive(struct verbs_channel *self, unsigned slot);
void queue_pair_stop(struct verbs_channel *self);
void queue_pair_destroy(struct verbs_channel *self);
bool port_wants_sends(const struct port *port);

#endif
