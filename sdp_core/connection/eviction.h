/* At a limit on rings, the busiest connections keep the fast path, and no peer keeps the others off it. Under the
 * control lock. */
#ifndef SDP_CONNECTION_EVICTION_H
#define SDP_CONNECTION_EVICTION_H

#include "sdp_core/connection/connection.h"

/* `limit` keeps the candidate from moving. True if another connection returns to make room for it; that is one on
 * `path`, unless this is NULL. */
bool eviction_make_room(struct connection *candidate, enum reason limit, const struct path *path, uint64_t now);

/* The limit, while the room that was last made is kept for some other connection. */
enum reason eviction_obstacle(const struct connection *connection, uint64_t now);

/* It has moved or gone. */
void eviction_forget(const struct connection *connection);

#endif
