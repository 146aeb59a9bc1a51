/* The record in shared memory by which the processes that hold one forked connection take turns. See share.h. */
#ifndef SDP_STREAM_HOLDERS_H
#define SDP_STREAM_HOLDERS_H

#include <stdatomic.h>

#include "sdp_core/base/sys.h"
#include "sdp_core/protocol/machine.h"

/* Sets of directions. */
enum { READING = 1, WRITING = 2, BOTH_WAYS = READING | WRITING };

enum {
    HOLDERS_LEAVES = BOTH_WAYS, /* the directions that the owner leaves on TCP, for other holders to use */
    HOLDERS_OWNED = 1 << 2,     /* one holder has the stream outside the kernel */
    HOLDERS_WANTED = 1 << 3,    /* another waits for it to return */
    HOLDERS_ANSWERED = 1 << 4,  /* and the owner is seeing to that */
    HOLDERS_TCP_ONLY = 1 << 5,  /* nobody may move it again */
    HOLDERS_STEADY = 1 << 6,    /* the channel's shared memory tells all, so a child can take it over */
    HOLDERS_TAKEN = 1 << 7,     /* a child has done so, and the owner has yet to notice */
    HOLDERS_TRYING = 1 << 8,    /* the owner has only an attempt, which another holder may call off */
    HOLDERS_POLLED = 1 << 9,    /* the owner polls this word: see owner_poll.h */
    HOLDERS_TURN = 1 << 10,     /* the rest counts the owners that there have been */
};

/* Holders that are no forked relatives, and so cannot see the record. */
struct outsiders {
    _Atomic uint64_t mark;    /* the relatives' own, once the socket has been passed: see marks.h */
    _Atomic uint64_t spawned; /* not 0 while another program may have inherited it: see heirs.h */
    atomic_bool are_unknown;  /* it has gone where neither can follow it */
};

struct holders_record {
    _Atomic uint32_t word;
    atomic_uint count;
    atomic_uint readers, writers; /* the holders that have claimed each direction */
    struct outsiders outsiders;
};

struct holders {
    struct holders_record *record; /* NULL until a fork; set under the control lock */
    uint32_t turn;                 /* in which this process last became the owner; under the control lock */
    atomic_uint unclaimed;         /* directions that this process must claim before it uses them */
    atomic_uint leaves;            /* directions that its channel must not move */
    atomic_bool children_have_channel;
    atomic_bool awaits_owner; /* a forked relative has the stream outside the kernel, and is slow to return it */
};

static inline bool holders_are_several(const struct holders *h)
{
    return h->record && h->record->count > 1;
}

/* The directions that no other holder has claimed. */
static inline unsigned holders_free_directions(const struct holders *h)
{
    if (!h->record)
        return BOTH_WAYS;
    return (h->record->readers > !(h->unclaimed & READING) ? 0U : READING) |
           (h->record->writers > !(h->unclaimed & WRITING) ? 0U : WRITING);
}

static inline uint32_t holders_turn(uint32_t word)
{
    return word / HOLDERS_TURN;
}

/* `word` as it is when a new owner's turn begins. Turn 0 is nobody's. */
static inline uint32_t holders_next_turn(uint32_t word)
{
    uint32_t turn = holders_turn(word + HOLDERS_TURN);
    return (turn ? turn : 1) * HOLDERS_TURN | (word & HOLDERS_TCP_ONLY) | HOLDERS_OWNED;
}

static inline bool holders_name_us(const struct holders *h, uint32_t word)
{
    return word & HOLDERS_OWNED && holders_turn(word) == h->turn;
}

/* Whether another holder may have a direction outside the kernel that this process has claimed. */
static inline bool holders_keep_us_out(const struct holders *h, uint32_t word)
{
    return word & HOLDERS_OWNED && !holders_name_us(h, word) && HOLDERS_LEAVES & ~word & ~h->unclaimed;
}

/* Under the outgoing lock, around each send and step. False if a child has taken the channel over. */
static inline bool holders_begin_use(struct holders *h)
{
    return LIKELY(!h->children_have_channel) ||
           !(atomic_fetch_and(&h->record->word, ~(uint32_t)HOLDERS_STEADY) & HOLDERS_TAKEN);
}

static inline void holders_end_use(struct holders *h, const struct machine *machine)
{
    if (LIKELY(!h->children_have_channel))
        return;
    if (!holders_are_several(h))
        h->children_have_channel = false;
    else if (machine_is_steady(machine))
        h->record->word |= HOLDERS_STEADY;
}

#endif
