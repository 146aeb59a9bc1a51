/* A forked child's first use of a connection that an ancestor may have moved. See share.h. */
#ifndef SDP_CONNECTION_CLAIM_H
#define SDP_CONNECTION_CLAIM_H

#include "sdp_core/connection/connection.h"

void connection_claim_slowly(struct connection *connection);

/* Before any use of the socket. It waits for an owner that runs; for a stopped one the socket is just not ready. */
static inline void connection_claim(struct connection *connection)
{
    if (UNLIKELY(connection->mode == MODE_FOREIGN || connection->stream.holders.awaits_owner))
        connection_claim_slowly(connection);
}

#endif
