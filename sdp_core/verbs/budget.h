/* The locked memory that channels may pin. Under the control lock. */
#ifndef SDP_VERBS_BUDGET_H
#define SDP_VERBS_BUDGET_H

#include "sdp_core/verbs/channel.h"

/* For one more channel. */
bool budget_has_room(void);

void budget_charge(struct verbs_channel *self);
void budget_refund(struct verbs_channel *self);
/* The kernel refused to pin more, whatever the limit said. */
void budget_exhausted(void);
void budget_forked(void);

/* Counts the channels to the same host by their offset from the base LIDs. */
void budget_count_routes(const struct verbs_channel *self, unsigned users[1 << MAX_LMC]);

#endif
