/* The pool of queue pairs. A channel that both ends have left in good order is parked, and serves the next connection
 * between the same two processes with no handshake. reuse.h has the rules. Under the control lock. */
#ifndef SDP_VERBS_PARKING_H
#define SDP_VERBS_PARKING_H

#include "sdp_core/base/clock.h"
#include "sdp_core/verbs/channel.h"

/* From the beginning of its attempt, so long can a handshake outlive its connection. */
#define ORPHAN_TIME (2 * SECOND)

/* For a closed channel's BYE. */
bool parking_has_place_for(const struct verbs_channel *self);
/* It is drained, and reuse_may_park. */
void parking_enter(struct verbs_channel *self);
/* For a parked channel's work item. False if it is of no more use. */
bool parking_process(struct verbs_channel *self);
/* Of those that no attempt has claimed; NULL if there is none. */
struct verbs_channel *parking_oldest(void);

/* For an attempt that has a handshake. True if a parked channel is likely to take its place soon. */
bool parking_begin_attempt(struct verbs_channel *attempt);
/* For an attempt that is being closed: whether its handshake goes on, for a later connection's sake. */
bool parking_adopt(struct verbs_channel *attempt);
/* Takes a channel of either kind off the lists. */
void parking_forget(struct verbs_channel *self);

/* No channel that exists now will be used again. */
void parking_distrust_all(void);
void parking_forked(void);

#endif
