/* What channels may take of locked memory and of an adapter. Under the control lock. */
#ifndef SDP_VERBS_BUDGET_H
#define SDP_VERBS_BUDGET_H

#include "sdp_core/verbs/channel.h"

/* Its control block, and what an adapter's driver pins for a send queue of the default shape. */
enum { PINNED_BY_CHANNEL = 32 << 10 };

/* For one more channel: memory, a place on that adapter, and both of them on the best adapter. */
bool budget_has_memory(void);
bool budget_adapter_has_room(const struct adapter *adapter);
bool budget_has_room(void);

/* How many channels each of a node's ranks may have on it. */
unsigned budget_share_of_adapter(const struct ibv_device_attr *limits, unsigned ranks);

void budget_charge(struct verbs_channel *self);
void budget_refund(struct verbs_channel *self);
/* For pinning a ring. False if there is no room. */
bool budget_charge_ring(size_t size);
void budget_refund_ring(size_t size);
/* The kernel refused to pin more, whatever the limit said. */
void budget_exhausted(void);
void budget_forked(void);

/* Counts the channels to the same host by their offset from the base LIDs. */
void budget_count_routes(const struct verbs_channel *self, unsigned users[1 << MAX_LMC]);

#endif
