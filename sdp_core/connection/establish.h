/* Applying the rules to a new connection. */
#ifndef SDP_CONNECTION_ESTABLISH_H
#define SDP_CONNECTION_ESTABLISH_H

#include "sdp_core/connection/orders.h"

/* Under the control lock: after a connect that succeeded or is under way, and after accept. `listener` may be NULL. */
void connection_connected(struct connection *connection, const union address *server);
void connection_accepted(struct connection *connection, struct connection *listener);

#endif
