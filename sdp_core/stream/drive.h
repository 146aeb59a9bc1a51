/* Drives a connection's state machine: gives it the socket and the path to act on, and applies what it decides. */
#ifndef SDP_STREAM_DRIVE_H
#define SDP_STREAM_DRIVE_H

#include "sdp_core/connection/connection.h"

/* Under both direction locks. */
void drive_attach(struct connection *connection, struct channel *channel);
void drive_detach(struct connection *connection);
void drive_step_locked(struct connection *connection);
void drive_follow(struct connection *connection, uint32_t events); /* which TCP events wake the service thread */
void drive_reset(struct connection *connection, enum reason reason);
/* The descriptor was closed where we could not see, and may be another file's by now: leaves it alone for good. */
void drive_lose_socket(struct connection *connection);
void drive_shut_down(struct connection *connection); /* makes the shutdowns that need wait no longer */

/* Under the outgoing lock. */
void drive_open_sending_lane(struct connection *connection);

/* Under neither. */
void drive_step(struct connection *connection);

/* Under either. */
static inline bool drive_peer_changed(const struct connection *connection)
{
    return connection->channel &&
           atomic_load_explicit(connection->channel->signals, memory_order_relaxed) & SIGNAL_PEER_CHANGED;
}

#endif
