/* Creating a connection, keeping it, and letting it go. */
#ifndef SDP_CONNECTION_LIFETIME_H
#define SDP_CONNECTION_LIFETIME_H

#include "sdp_core/base/pool.h"
#include "sdp_core/connection/connection.h"

/* Under the control lock. NULL when memory is out: the socket then stays on TCP. */
struct connection *connection_create(int fd);

/* Under the control lock: `fd` stands for the socket from now on. With `copy`, a descriptor of our own does. */
bool connection_rehome(struct connection *connection, int fd, bool copy);

/* False if it is gone. Both with signals deferred. */
static inline bool connection_hold(struct connection *connection)
{
    return pool_hold(&connection->references);
}
void connection_release(struct connection *connection);

/* In a forked child. Whatever the parent's other threads were doing, they are not here to finish it. */
void connections_forked(void);

#endif
