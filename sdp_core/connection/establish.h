/* Applying the rules to a new connection. */
#ifndef SDP_CONNECTION_ESTABLISH_H
#define SDP_CONNECTION_ESTABLISH_H

#include "sdp_core/connection/connection.h"

/* Since `sdp off`, in this process or an ancestor that forked it. Under the control lock. */
extern bool connections_are_off;

/* What the rules, or the socket's family, decide. `peer` is NULL for a listener. */
struct decision connection_decide(const struct connection *connection, enum role role, const union address *server,
                                  const union address *peer);

/* After accept, or a connect that succeeded or is under way. Under the control lock. */
void connection_established(struct connection *connection, enum role role, const union address *peer);

#endif
