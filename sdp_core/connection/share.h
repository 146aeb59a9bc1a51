/* Connections that fork has given to several processes. A word in shared memory counts the holders, and says whether
 * one of them, the owner, has the stream outside the kernel. Before another holder uses the socket, it takes the
 * channel over and returns the stream, or else asks the owner to. A move begins only where there is one holder.
 * All but share_claim need the control lock. */
#ifndef SDP_CONNECTION_SHARE_H
#define SDP_CONNECTION_SHARE_H

#include "sdp_core/connection/connection.h"

void share_before_fork(void);
void share_in_child(void);

/* The owner's side. */
bool share_prepare(void);                              /* before any move, since a fork may find no descriptor left */
enum reason share_take(struct connection *connection); /* before an attempt; a reason if there must be none */
void share_give_up(struct connection *connection);     /* it is on TCP again */
bool share_answer(struct connection *connection);      /* whether another holder waits for a return */
void share_retire(void);                               /* the service thread is about to end */

/* Any holder's. */
void share_keep_on_tcp(struct connection *connection); /* nobody may move it again */
void share_let_go(struct connection *connection);
void share_count_all(int change); /* -1 before exit or exec, +1 if that fails */

/* A child's. */
void share_claim_slowly(struct connection *connection);
void share_disown_channel(struct connection *connection);
/* While the connection awaits its owner: looks whether that is over, and says when to look again. */
uint64_t takeover_process(struct connection *connection, uint64_t now);

/* Before any use of the socket. It waits for an owner that runs; for a stopped one the socket is just not ready. */
static inline void share_claim(struct connection *connection)
{
    if (UNLIKELY(connection->mode == MODE_FOREIGN || connection->awaits_owner))
        share_claim_slowly(connection);
}

#endif
