/* The hot path. These are the operations of the same names in path.h. */
#ifndef SDP_VERBS_DATA_H
#define SDP_VERBS_DATA_H

#include "sdp_core/verbs/channel.h"

void verbs_publish(struct channel *channel, uint64_t from);
void verbs_collect_credit(struct channel *channel);
size_t verbs_readable(struct channel *channel);
size_t verbs_take(struct channel *channel, void *bytes, size_t count);
quick_call verbs_send_tiny, verbs_receive_tiny;
size_t verbs_peek(struct channel *channel, void *bytes, size_t count, size_t skip);

/* Under the incoming lock: advances the cursor, and returns credit when enough has gathered. */
void verbs_consume(struct verbs_channel *self, size_t count);

#endif
