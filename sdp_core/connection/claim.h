/* A process's first use of a connection since a fork, after which a relative may have moved it. See share.h. */
#ifndef SDP_CONNECTION_CLAIM_H
#define SDP_CONNECTION_CLAIM_H

#include "sdp_core/connection/connection.h"

void connection_claim_slowly(struct connection *connection, unsigned directions);

/* Before any use of those directions. It waits for an owner that runs; for a stopped one the socket is just not ready.
 */
static inline void connection_claim_for(struct connection *connection, unsigned directions)
{
    if (UNLIKELY(connection_lacks_claim(connection, directions) || connection->stream.holders.awaits_owner))
        connection_claim_slowly(connection, directions);
}

/* Before any other use of the socket. */
static inline void connection_claim(struct connection *connection)
{
    connection_claim_for(connection, BOTH_WAYS);
}

#endif
