/* A forked holder's ways to get a stream that its owner has outside the kernel. All under the control lock. */
#ifndef SDP_CONNECTION_TAKEOVER_H
#define SDP_CONNECTION_TAKEOVER_H

#include "sdp_core/connection/owner_poll.h"

/* Takes the inherited channel from an owner that is not using it, in order to return the stream. */
bool takeover_try(struct connection *connection);

/* Asks the owner to return it. */
void takeover_ask_owner(struct connection *connection);
bool takeover_owner_is_gone(struct connection *connection, uint32_t word); /* the owner that `word` names */

/* For an owner that does not answer: if it is only looking for the peer, it will not move when it finds it. */
void takeover_call_off_attempt(struct holders *holders);

/* The stream is in the kernel again; or, with `failure`, is lost, and the connection is reset. */
void takeover_end_waiting(struct connection *connection, enum reason failure);

/* While the connection awaits its owner: looks whether that is over, and says when to look again. */
uint64_t takeover_process(struct connection *connection, uint64_t now);

#endif
