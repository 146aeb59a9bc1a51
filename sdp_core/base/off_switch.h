/* `sdp off` marks a process by giving its soft limit on file locks, which Linux has ignored since 2.4.25, one value.
 * The kernel then does the rest: only the owner and root may set it, the process needs no thread to receive it, and
 * children inherit it through fork and exec. */
#ifndef SDP_BASE_OFF_SWITCH_H
#define SDP_BASE_OFF_SWITCH_H

#include <stdbool.h>
#include <sys/resource.h>

#include "sdp_core/base/sys.h"

enum { OFF_LIMIT = 0x736470 /* "sdp" */ };

static inline bool process_is_off(void)
{
    struct rlimit limit = {0};
    SYS(prlimit64, 0, RLIMIT_LOCKS, NULL, &limit);
    return limit.rlim_cur == OFF_LIMIT;
}

#endif
