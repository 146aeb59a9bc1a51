/* How the lower parts of the path tell the stream, or the handshake, of a change. From any thread, under any lock. */
#ifndef SDP_VERBS_REPORT_H
#define SDP_VERBS_REPORT_H

#include "sdp_core/verbs/channel.h"

/* The kernel refuses this process's descriptors, as after setuid. */
extern atomic_bool verbs_forbidden;

/* Has the stream or the handshake look at the inbox. */
void verbs_report(struct verbs_channel *self);
/* The link is of no more use. */
void verbs_break(struct verbs_channel *self);

#endif
