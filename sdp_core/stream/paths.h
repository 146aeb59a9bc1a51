/* The list of paths. */
#ifndef SDP_STREAM_PATHS_H
#define SDP_STREAM_PATHS_H

#include "sdp_core/path/path.h"

/* NULL for a kernel family. */
const struct path *path_of(enum transport transport);

#endif
