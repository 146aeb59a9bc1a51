#include "sdp_core/path/path.h"

struct path_events path_events;
