#include "sdp_core/sleep/spin_budget.h"

#include <stdatomic.h>

#include "conf/conf.h"
#include "sdp_core/base/cgroup.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"

#define QUOTA_PERIOD (100 * MILLISECOND)
/* Long, as spinning may be what brings the throttling about. */
#define PAUSE_AFTER_THROTTLING (5 * SECOND)
#define NO_QUOTA_PERIOD (10 * SECOND) /* a quota can be set at any time */

enum { SPINS_A_CLOCK_READ = 16 };

static _Atomic uint64_t next_look;
static atomic_bool is_paused, had_quota;

static __attribute__((noinline)) void look_at_cgroup(void)
{
    static _Atomic size_t last_count = SIZE_MAX;
    static _Atomic uint64_t paused_until;
    uint64_t now = clock_now(), due = next_look;
    if (now < due || !atomic_compare_exchange_strong(&next_look, &due, now + QUOTA_PERIOD))
        return;
    size_t count = cgroup_throttled_periods();
    if (atomic_exchange(&last_count, count) < count && count != SIZE_MAX)
        paused_until = now + PAUSE_AFTER_THROTTLING;
    is_paused = now < paused_until || (count == SIZE_MAX && had_quota);
    if (count == SIZE_MAX && now >= paused_until)
        next_look = now + NO_QUOTA_PERIOD;
}

void spin_budget_before_losing_files(void)
{
    if (conf_settings()->spin_us && cgroup_throttled_periods() != SIZE_MAX)
        had_quota = true;
}

bool spin_budget_allows(void)
{
    static _Thread_local unsigned spins;
    if (!conf_settings()->spin_us)
        return false;
    if (UNLIKELY(spins++ % SPINS_A_CLOCK_READ == 0))
        look_at_cgroup();
    return !atomic_load_explicit(&is_paused, memory_order_relaxed);
}

uint64_t spin_budget_or(uint64_t automatic)
{
    uint32_t setting = conf_settings()->spin_us;
    return setting == SETTING_AUTO ? automatic : setting * MICROSECOND;
}
