/* Ways in which the process could use a socket where the library cannot see, found among its open descriptors. */
#ifndef SDP_CONNECTION_OBSTACLE_H
#define SDP_CONNECTION_OBSTACLE_H

#include "sdp_core/connection/connection.h"

/* On the service thread: why the connection must not move, if so. */
enum reason obstacle_in_process(const struct connection *connection);

#endif
