/* Connections that fork has given to several processes. A word in shared memory counts the holders, and says whether
 * one of them, the owner, has the stream outside the kernel. Another holder asks the owner to return it before any use.
 * A move begins only where there is one holder. All but share_claim need the control lock. */
#ifndef SDP_SHARE_H
#define SDP_SHARE_H

#include "sdp_core/connection.h"

void share_before_fork(void);
void share_in_child(void);

/* The owner's side. */
bool share_prepare(void);                              /* before any move, since a fork may find no descriptor left */
enum reason share_take(struct connection *connection); /* before an attempt; a reason if there must be none */
void share_give_up(struct connection *connection);     /* it is on TCP again */
bool share_is_wanted(const struct connection *connection);
void share_retire(void); /* the service thread is about to end */

/* Any holder's. */
bool share_has_others(const struct connection *connection);
void share_pin(struct connection *connection); /* nobody may move it again */
void share_let_go(struct connection *connection);
void share_count_all(int change); /* -1 before exit or exec, +1 if that fails */

/* A child's. share_await drops the lock meanwhile, and resets the connection if the owner cannot answer. */
void share_ask(struct connection *connection);
void share_await(struct connection *connection, uint64_t deadline);
void share_claim_slowly(struct connection *connection);

/* Before any use of the socket. */
static inline void share_claim(struct connection *connection)
{
    if (UNLIKELY(connection->mode == MODE_FOREIGN))
        share_claim_slowly(connection);
}

#endif
