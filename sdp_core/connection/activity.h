/* How busy a connection is, in data calls on any path. Under the control lock. */
#ifndef SDP_CONNECTION_ACTIVITY_H
#define SDP_CONNECTION_ACTIVITY_H

#include "sdp_core/connection/connection.h"

/* This many bytes weigh as much as a call. */
enum { BYTES_A_CALL = 16 << 10 };

/* In its whole life. */
uint64_t activity_total(const struct connection *connection);

/* Calls a second, between the last two questions that were a second or more apart. 0 during its first second. */
uint64_t activity_rate(struct connection *connection, uint64_t now);

#endif
