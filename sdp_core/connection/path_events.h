/* What a connection does when its path calls. */
#ifndef SDP_CONNECTION_PATH_EVENTS_H
#define SDP_CONNECTION_PATH_EVENTS_H

#include "sdp_core/path/path.h"

extern const struct path_events connection_path_events;

#endif
