/* A holder rings the owner by a descriptor that it inherited from it. But the owner may be its child, or may have moved
 * the socket only after the fork. Such an owner polls the holders' word instead, and returns the connection once it is
 * idle, so that idling costs nothing. It also keeps a lock on the socket, which the kernel drops if it dies.
 * All under the control lock. */
#ifndef SDP_CONNECTION_OWNER_POLL_H
#define SDP_CONNECTION_OWNER_POLL_H

#include "sdp_core/connection/connection.h"

#define OWNER_CHECK_TIME (20 * MILLISECOND)

/* Until its turn is over, or no other holder is left. False if the socket takes no lock. */
bool owner_poll_begin(struct connection *connection);
void owner_poll_end(struct connection *connection);
void owner_poll_forked(void);

/* Around the close of any of the socket's descriptors, which drops the lock too. An owner that is stopped in between
 * counts as one that has no lock, and so is not taken for dead. */
void owner_poll_before_close(struct connection *connection);
void owner_poll_after_close(struct connection *connection);

/* For another holder, which asks again and again while it waits. */
bool owner_poll_has_died(struct connection *connection, uint32_t turn);

#endif
