/* Applying the rules to a new connection. */
#ifndef SDP_CONNECTION_ESTABLISH_H
#define SDP_CONNECTION_ESTABLISH_H

#include "sdp_core/connection/connection.h"

/* Since `sdp off`, in this process or an ancestor that forked it. Under the control lock. */
extern bool connections_are_off;

/* What the rules, or the socket's family, decide. `peer` is NULL for a listener. */
struct decision connection_decide(const struct connection *connection, enum role role, const union address *server,
                                  const union address *peer);

/* Under the control lock: after a connect that succeeded or is under way, and after accept. `listener` may be NULL. */
void connection_connected(struct connection *connection, const union address *server);
void connection_accepted(struct connection *connection, struct connection *listener);

#endif
