/* A direction's two rings are pinned only while it carries bulk. Otherwise its bytes pass through the small stages in
 * the control blocks, at the price of a copy at each end. On the service thread. */
#ifndef SDP_VERBS_BULK_H
#define SDP_VERBS_BULK_H

#include "sdp_core/verbs/channel.h"

/* So many crowded bytes in a second are bulk: see struct sender. */
enum { BULK_SIZE = 32 << 10 };

/* For an open channel whose sender has counted bulk, or whose inbox has something about a ring. */
void bulk_process(struct verbs_channel *self);
/* Once neither adapter can use the rings any more. */
void bulk_end(struct verbs_channel *self);

#endif
