/* Connections that fork has given to several processes. A word in shared memory counts the holders, and says whether
 * one of them, the owner, has the stream outside the kernel. Before another holder uses the socket, it takes the
 * channel over and returns the stream, or else asks the owner to. A move begins only where there is one holder.
 * All under the control lock. */
#ifndef SDP_CONNECTION_SHARE_H
#define SDP_CONNECTION_SHARE_H

#include "sdp_core/connection/connection.h"

bool share_before_fork(void); /* false if memory is out: then all must return */
/* In the child: the first for each connection, then the second. */
void share_inherit(struct connection *connection);
void share_forked(void);

/* The owner's side. */
bool share_prepare(void);                              /* before any move, since a fork may find no descriptor left */
enum reason share_take(struct connection *connection); /* before an attempt; a reason if there must be none */
bool share_confirm(struct holders *holders);           /* when it succeeds; false if another holder has called it off */
void share_give_up(struct connection *connection);     /* it is on TCP again */
bool share_answer(struct connection *connection);      /* whether another holder waits for a return */
void share_retire(void);                               /* the service thread is about to end */

/* Any holder's. */
void share_keep_on_tcp(struct connection *connection); /* nobody may move it again */
void share_let_go(struct connection *connection);
void share_count_all(int change);                    /* -1 before exit or exec, +1 if that fails */
void share_disown_channel(struct fork_share *share); /* a child's copy, if it has one */

#endif
