/* A descriptor by which a peer wakes one of our sleepers, for any number of channels. A sleeper, which is known by its
 * alarm, leases one doorbell of each peer that it waits for. Doorbells lie in pools: a stale pointer may be answered.
 */
#ifndef SDP_SLEEP_DOORBELL_H
#define SDP_SLEEP_DOORBELL_H

#include "sdp_core/base/lock.h"
#include "sdp_core/sleep/alarm.h"

/* What a sleeper knows when it answers. */
enum doorbell_event {
    DOORBELL_READABLE, /* and it must not stay so */
    DOORBELL_EDGE,     /* it may stay readable */
    DOORBELL_UNASKED,  /* nothing: the answer makes no system call unless a channel has rung */
};

struct doorbell {
    struct lock lock;
    int fd;
    void (*answer)(struct doorbell *,
                   enum doorbell_event); /* called under the lock; NULL while there is no descriptor */
    struct alarm *_Atomic user;
    _Atomic uint64_t lease; /* the user's when it took the doorbell */
};

static inline bool doorbell_is_leased_to(const struct doorbell *doorbell, const struct alarm *alarm)
{
    /* In the reverse of the order in which they are stored, so that another user's lease is not taken for ours. */
    return doorbell->lease == alarm->lease && doorbell->user == alarm;
}

/* False if it is taken, or if the alarm's owner cannot watch it. */
bool doorbell_lease(struct doorbell *doorbell, struct alarm *alarm);

/* Wakes the watchers of the channels that rang. */
void doorbell_answer(struct doorbell *doorbell, enum doorbell_event event);

#endif
