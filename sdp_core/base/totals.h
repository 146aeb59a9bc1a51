/* The counters that alerts are made from. Forked children add to their parent's, so that a worker's counts outlast it.
 * Nothing is counted for a connection that never tries to move. */
#ifndef SDP_BASE_TOTALS_H
#define SDP_BASE_TOTALS_H

#include <stdint.h>

#include "sdp_core/base/reason.h"

struct totals {
    uint64_t moves, closes, link_failures, sent, received;
    uint64_t fallbacks[REASON_COUNT], resets[REASON_COUNT], failed_moves[REASON_COUNT];
};

struct shared_totals {
    uint64_t id; /* the same in all processes that share them; 0 before the first TCP socket */
    struct totals *counts;
};

extern struct shared_totals totals;

void totals_open(void);

#define TOTALS_ADD(counter, amount) ((void)__atomic_fetch_add(&totals.counts->counter, amount, __ATOMIC_RELAXED))

#endif
