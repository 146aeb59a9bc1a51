/* The libraries that a move beyond this network namespace needs. They are loaded on a thread that holds no lock of
 * ours, since a constructor of the program's may call us while it has the dynamic loader's lock. */
#ifndef SDP_CONNECTION_LIBRARIES_H
#define SDP_CONNECTION_LIBRARIES_H

#include "sdp_core/connection/connection.h"

/* On the service thread, while it may open descriptors. If not, they are being loaded: ask again later. */
bool libraries_are_loaded(const struct connection *connection);
void libraries_forked(void);

#endif
