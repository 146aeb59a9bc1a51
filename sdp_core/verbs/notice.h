/* What crosses a queue pair, and the receiver's account of it. No I/O happens here, and nothing is trusted.
 *
 * Every RDMA write ends in a notice of 32 bits: its immediate data, or a small send behind it. Payload goes to the
 * peer's stage or ring, or to a buffer that its reader named. What a notice cannot hold goes to the peer's mailbox. */
#ifndef SDP_VERBS_NOTICE_H
#define SDP_VERBS_NOTICE_H

#include <stdatomic.h>
#include <stdbool.h>

#include "sdp_core/base/sys.h"
#include "sdp_core/cm/message.h"
#include "sdp_core/path/path.h"
#include "sdp_core/verbs/reuse.h"

/* Payload in the ring: 0, 14 bits of credit, 17 of length. Anything else: 1, 7 bits of kind, 24 of value. */
enum { MAX_PIECE = 64 << 10, LENGTH_BITS = 17, MAX_PIGGYBACK_CREDIT = (1 << 14) - 1 };
enum { VALUE_BITS = 24, MAX_VALUE = (1 << VALUE_BITS) - 1, PROOF_SIZE = 32 };
/* So many targets can wait to be filled. An answer's value is the offer's serial number, and a count of targets. */
enum { TARGETS = 3, TARGET_BITS = 8 };
/* A direction's byte N, counted from its start, passes through both stages at N % STAGE_SIZE. */
enum { STAGE_SIZE = 6 << 10 };
#define NOTICE_CONTROL (UINT32_C(1) << 31)

enum notice_kind {
    NOTICE_HELLO,       /* see the mailbox */
    NOTICE_VERDICT,     /* on the peer's proof: an enum refusal */
    NOTICE_MESSAGE,     /* an enum control_message; the offsets of START and AT are in the mailbox */
    NOTICE_CREDIT,      /* so many more bytes are consumed */
    NOTICE_OFFER,       /* so many bytes wait in the writer's own buffer, unless payload in the ring follows */
    NOTICE_TARGET,      /* write them to the mailbox's targets, in turn */
    NOTICE_DECLINE,     /* use the ring */
    NOTICE_POSTED,      /* so many more of the receives that notices as sends have used are replaced */
    NOTICE_WRITTEN,     /* so many went to a target */
    NOTICE_BYE,         /* 1: this end will park the queue pair; see reuse.h */
    NOTICE_IDLE,        /* the writer has accepted no byte beyond those that came before this */
    NOTICE_STAGE_FULL,  /* the writer waits for a STAGE_FREE */
    NOTICE_STAGE_FREE,  /* all that came before the STAGE_FULL has left the stage */
    NOTICE_RING_WANTED, /* the writer asks the reader to register its ring */
    NOTICE_RING,        /* see the mailbox; a size of 0 refuses */
    NOTICE_DIRECT,      /* 1: payload goes to that ring from now on; 0: to the stage, and the ring is not wanted */
    NOTICE_CLAIM,       /* see the mailbox; the value is the generation */
    NOTICE_ACCEPT,      /* the same value */
};

struct hello {
    struct region memory; /* the control block */
    uint64_t ring_size;
    struct port_info port;
    uint8_t proof[PROOF_SIZE];
};

/* AT is valid once `check` is its complement. The reader reads all three back: if `sealed` is still 0 then, the writer
 * is certain to see AT, because it looks once more after sealing. */
struct freeze {
    _Atomic uint64_t at, check, sealed;
};

struct mailbox {
    struct hello hello;
    uint64_t start;
    struct freeze freeze;
    struct region targets[TARGETS], ring;
    struct claim claim;
};

_Static_assert(sizeof(struct hello) == 112 && sizeof(struct mailbox) == 232, "the wire format has changed");

/* Written under the completion queue's lock, but for `taken`. Counts begin at the direction's start. */
struct inbox {
    _Atomic uint64_t received;         /* payload */
    _Atomic uint64_t taken;            /* of that, by the reader */
    _Atomic uint64_t credited;         /* of our own payload, by the peer's reader */
    size_t capacity;                   /* the ring's size once START has come, else 0 */
    bool is_direct;                    /* payload comes into the ring, not the stage */
    bool stage_is_full, stage_is_free; /* those notices have come, and the sender has yet to learn of them */
    bool ring_is_wanted, owes_ring, has_ring;

    _Atomic uint32_t offered;     /* what is left of the peer's offer */
    uint32_t offers;              /* how many there have been */
    _Atomic uint32_t target_room; /* what our reader still expects in its buffer */
    uint32_t targets;             /* how many it has named for this offer */
    _Atomic uint64_t landed_at;   /* `received` when the last bytes came there */
    _Atomic uint32_t answer;      /* the peer's last TARGET or DECLINE */

    unsigned controls;
    uint64_t start, at;
    uint64_t idle_at; /* `received` when the last IDLE came */
    bool idle;        /* one has come, and no offer since */
    bool has_hello, has_verdict, corrupt;
    uint8_t verdict;

    /* The rest outlasts a connection. */
    struct reuse reuse;
    _Atomic uint32_t replaced; /* of the peer's receives */
};

/* Who should know of a completion. */
enum {
    FOR_READER = 1,
    FOR_WRITER = 2,
    FOR_SENDER = 4,
    FOR_READ_BACK = 8,
    FOR_ZCOPY = 16,
    FOR_CONTROL = 32,
    FOR_PATH = 64, /* the channel's work item */
};

#define RELAXED(variable) atomic_load_explicit(&(variable), memory_order_relaxed)
#define ACQUIRE(variable) atomic_load_explicit(&(variable), memory_order_acquire)
#define RELEASE(variable, value) atomic_store_explicit(&(variable), value, memory_order_release)

static inline uint32_t notice_of_payload(size_t length, size_t credit)
{
    return (uint32_t)(credit << LENGTH_BITS | length);
}

static inline uint32_t notice_of(enum notice_kind kind, uint64_t value)
{
    return NOTICE_CONTROL | (uint32_t)kind << VALUE_BITS | (uint32_t)(value & MAX_VALUE);
}

static inline uint32_t notice_of_answer(enum notice_kind kind, uint32_t serial, uint32_t targets)
{
    return notice_of(kind, (uint64_t)serial << TARGET_BITS | (uint8_t)targets);
}

/* Our reader names a target of `size` bytes, or with 0 declines. False if that offer has no more such bytes. */
bool inbox_answer(struct inbox *inbox, uint32_t serial, uint32_t size);

unsigned inbox_accept_control(struct inbox *inbox, const struct mailbox *mailbox, size_t ring_size, uint32_t notice);

/* Takes AT from the mailbox if it is there: it counts without its notice. */
void inbox_look_for_at(struct inbox *inbox, const struct mailbox *mailbox);

/* The last that the writer said is that all its bytes are here. */
static inline bool inbox_is_complete(const struct inbox *inbox)
{
    return inbox->idle && inbox->idle_at == RELAXED(inbox->received) && !inbox->corrupt;
}

/* Returns FOR_* bits. */
static inline unsigned inbox_accept(struct inbox *inbox, const struct mailbox *mailbox, const char *stage,
                                    const struct ring *ring, uint32_t notice)
{
    if (UNLIKELY(notice & NOTICE_CONTROL))
        return inbox_accept_control(inbox, mailbox, ring->size, notice);
    uint32_t length = notice & ((1U << LENGTH_BITS) - 1), credit = notice >> LENGTH_BITS;
    uint64_t before = RELAXED(inbox->received), received = before + length;
    size_t place = before % STAGE_SIZE;
    /* What has landed in a target is not in the ring, although the reader may not have counted it yet. */
    bool overruns = UNLIKELY(received - RELAXED(inbox->taken) > inbox->capacity) &&
                    received - RELAXED(inbox->landed_at) > inbox->capacity;
    if (UNLIKELY(overruns || (!inbox->is_direct && place + length > STAGE_SIZE))) {
        inbox->corrupt = true;
        return FOR_CONTROL;
    }
    if (!inbox->is_direct)
        ring_write(ring, inbox->start + before, stage + place, length);
    RELEASE(inbox->credited, RELAXED(inbox->credited) + credit);
    RELEASE(inbox->received, received);
    RELEASE(inbox->offered, 0);
    RELEASE(inbox->target_room, 0);
    return FOR_READER | FOR_WRITER | FOR_ZCOPY;
}

#endif
