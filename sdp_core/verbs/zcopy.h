/* Zero-copy, for both directions of a channel. */
#ifndef SDP_VERBS_ZCOPY_H
#define SDP_VERBS_ZCOPY_H

#include "sdp_core/verbs/channel.h"

bool zcopy_is_on(void);

/* `send_zcopy` and `receive_offer` of path.h. */
size_t zcopy_send(struct channel *channel, const void *bytes, size_t count);
size_t zcopy_receive(struct channel *channel, void *bytes, size_t count);

#endif
