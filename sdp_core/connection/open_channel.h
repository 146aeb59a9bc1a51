/* Looking after an open channel: its deadlines, its idle memory, and its end. */
#ifndef SDP_CONNECTION_OPEN_CHANNEL_H
#define SDP_CONNECTION_OPEN_CHANNEL_H

#include "sdp_core/connection/connection.h"

/* Under the control lock. Closes the channel once both directions have returned; else says when it is due again. */
uint64_t open_channel_process(struct connection *connection, uint64_t now);

#endif
