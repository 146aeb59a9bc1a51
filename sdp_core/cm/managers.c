#include "sdp_core/cm/manager.h"

const struct connection_manager *const managers[MANAGER_COUNT] = {
    [MANAGER_CMA] = &cma_manager,
    [MANAGER_SCM] = &scm_manager,
    [MANAGER_UCM] = &ucm_manager,
};
