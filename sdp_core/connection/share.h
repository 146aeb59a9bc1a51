/* Connections that fork has given to several processes. A record in shared memory counts the holders, and those that
 * have claimed each direction, as each must before it uses it. One holder at a time, the owner, may have the directions
 * that no other has claimed outside the kernel. A holder that then claims one takes the channel over and returns the
 * stream, or else asks the owner to. All under the control lock. */
#ifndef SDP_CONNECTION_SHARE_H
#define SDP_CONNECTION_SHARE_H

#include "sdp_core/connection/connection.h"

/* Gives up the claims that no call is using, as the parent may now leave a socket to its child. False if memory is
 * out: then all must return. */
bool share_before_fork(void);
/* In the child: the first for each connection, then the second. */
void share_inherit(struct connection *connection);
void share_forked(void);
void share_forget_parent(void); /* it has ended without letting go */

/* The owner's side. */
bool share_prepare(void);                                 /* before any move: a fork may find no descriptor left */
bool share_may_take(const struct connection *connection); /* a first look, which needs no service thread */
enum reason share_take(struct connection *connection);    /* before an attempt; a reason if there must be none */
bool share_confirm(struct holders *holders);              /* when it succeeds; false if it has been called off */
void share_give_up(struct connection *connection);        /* it is on TCP again */
bool share_answer(struct connection *connection);         /* whether another holder waits for a return */
void share_end_if_alone(struct connection *connection);   /* forgets the record once the others have gone */
void share_retire(void);                                  /* the service thread is about to end */

/* Any holder's. */
void share_claim(struct connection *connection, unsigned directions); /* counts the claim, and waits for nobody */
void share_keep_on_tcp(struct connection *connection, enum reason reason);
void share_let_go(struct connection *connection);
void share_leave_all(bool exiting);                  /* before exit or exec */
void share_rejoin_all(void);                         /* the exec has failed */
void share_disown_channel(struct fork_share *share); /* a child's copy, if it has one */

#endif
