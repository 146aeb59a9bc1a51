/* The service thread's end of a peer's Unix socket. */
#ifndef SDP_SHM_LINK_H
#define SDP_SHM_LINK_H

#include "sdp_core/shm/peer.h"

/* For a new peer: sends it our first doorbell, and reads its messages from now on. If that fails, the peer ends. */
bool link_begin(struct peer *peer);

#endif
