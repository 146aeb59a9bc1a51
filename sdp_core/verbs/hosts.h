/* What this process remembers of other hosts. It may forget one to make room. Under the control lock. */
#ifndef SDP_VERBS_HOSTS_H
#define SDP_VERBS_HOSTS_H

#include "conf/settings.h"
#include "sdp_core/base/address.h"

/* A host that did not answer is left alone on that manager for a while, and longer each time. */
void host_was_silent(const union address *host, enum manager manager);
void host_answered(const union address *host, enum manager manager);
/* A bit for each manager. */
unsigned host_silences(const union address *host);

/* True only the first time. */
bool host_first_mismatch(const union address *host);

#endif
