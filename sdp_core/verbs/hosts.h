/* What this process remembers of other hosts. It may forget one to make room. Under the control lock. */
#ifndef SDP_VERBS_HOSTS_H
#define SDP_VERBS_HOSTS_H

#include "conf/settings.h"
#include "sdp_core/base/address.h"
#include "sdp_core/cm/pairing.h"

/* A host that did not answer is left alone on that manager for a while, and longer each time. */
void host_was_silent(const union address *host, enum manager manager);
void host_answered(const union address *host, enum manager manager);
/* A bit for each manager. */
unsigned host_silences(const union address *host);

/* Whether a request may go over the fabric now, to a client that is not known to listen; if so, it is counted. They
 * grow ever rarer, until one of the host's clients turns out to have the library. */
bool host_may_probe(const union address *host, uint64_t now);
void host_has_library(const union address *host);

/* A dead peer looks like a dead link, so a failure counts only towards that host, and only for a while. */
void host_rail_failed(const union address *host, struct rail rail);
/* Valid until the next call about another host. */
const struct failed_rails *host_failed_rails(const union address *host);

/* True only the first time. */
bool host_first_mismatch(const union address *host);

#endif
