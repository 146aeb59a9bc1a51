/* The word in shared memory by which the processes that hold one forked connection take turns. See share.h. */
#ifndef SDP_STREAM_HOLDERS_H
#define SDP_STREAM_HOLDERS_H

#include <stdatomic.h>

#include "sdp_core/base/sys.h"
#include "sdp_core/protocol/machine.h"

enum {
    HOLDERS_OWNED = 1 << 0,    /* one holder has the stream outside the kernel */
    HOLDERS_WANTED = 1 << 1,   /* another waits for it to return */
    HOLDERS_ANSWERED = 1 << 2, /* and the owner is seeing to that */
    HOLDERS_TCP_ONLY = 1 << 3, /* nobody may move it again */
    HOLDERS_STEADY = 1 << 4,   /* the channel's shared memory tells all, so a child can take it over */
    HOLDERS_TAKEN = 1 << 5,    /* a child has done so, and the owner has yet to notice */
    HOLDERS_TRYING = 1 << 6,   /* the owner has only an attempt, which another holder may call off */
    HOLDERS_ONE = 1 << 7,      /* the rest counts them */
};

struct holders {
    _Atomic uint32_t *word; /* NULL until a fork; set under the control lock */
    atomic_bool children_have_channel;
    atomic_bool awaits_owner; /* a forked relative has the stream outside the kernel, and is slow to return it */
};

static inline bool holders_are_several(const struct holders *h)
{
    return h->word && *h->word >= 2 * HOLDERS_ONE;
}

/* Under the outgoing lock, around each send and step. False if a child has taken the channel over. */
static inline bool holders_begin_use(struct holders *h)
{
    return LIKELY(!h->children_have_channel) || !(atomic_fetch_and(h->word, ~(uint32_t)HOLDERS_STEADY) & HOLDERS_TAKEN);
}

static inline void holders_end_use(struct holders *h, const struct machine *machine)
{
    if (LIKELY(!h->children_have_channel))
        return;
    if (!holders_are_several(h))
        h->children_have_channel = false;
    else if (machine_is_steady(machine))
        *h->word |= HOLDERS_STEADY;
}

#endif
