/* Apart from managers.c, so that the managers do not depend on their own list. */
#include "sdp_core/cm/manager.h"

struct cm_handlers cm_handlers;
