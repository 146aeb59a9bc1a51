/* The table of paths. */
#include "sdp_core/path.h"

extern const struct path shm_path;

static const struct path *const paths[TRANSPORT_COUNT] = {
    [TRANSPORT_SHM] = &shm_path,
};

const struct path *path_of(enum transport transport)
{
    return paths[transport];
}
