#include "sdp_core/stream/paths.h"

extern const struct path shm_path, verbs_path;

static const struct path *const paths[TRANSPORT_COUNT] = {
    [TRANSPORT_SHM] = &shm_path,
    [TRANSPORT_VERBS] = &verbs_path,
};

const struct path *path_of(enum transport transport)
{
    return paths[transport];
}
