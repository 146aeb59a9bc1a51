/* The state machine's effects, on a real socket and a real path. */
#ifndef SDP_EFFECTS_H
#define SDP_EFFECTS_H

#include "sdp_core/machine.h"

extern const struct effects socket_effects;

#endif
