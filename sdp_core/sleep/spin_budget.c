#include "sdp_core/sleep/spin_budget.h"

#include <stdatomic.h>

#include "conf/conf.h"
#include "sdp_core/base/cgroup.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"

uint64_t spin_budget(void)
{
    static _Atomic uint64_t budget = NEVER;
    if (UNLIKELY(budget == NEVER))
        budget = cgroup_limit(CGROUP_CPU_QUOTA) != SIZE_MAX ? 0 : conf_settings()->spin_us * MICROSECOND;
    return budget;
}
