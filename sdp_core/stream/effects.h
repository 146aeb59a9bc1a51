/* The state machine's effects, on a real socket and a real path. */
#ifndef SDP_STREAM_EFFECTS_H
#define SDP_STREAM_EFFECTS_H

#include "sdp_core/protocol/machine.h"

extern const struct effects socket_effects;

#endif
