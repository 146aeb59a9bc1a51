#include "sdp_core/base/memory_limits.h"

#include <linux/capability.h>
#include <stdint.h>
#include <sys/resource.h>

#include "sdp_core/base/sys.h"

size_t memory_in_rings;
atomic_bool memory_is_all_locked;

static size_t limit_of(int resource)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    SYS(prlimit64, 0, resource, NULL, &limit);
    return limit.rlim_cur;
}

size_t memory_lock_limit(void)
{
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    SYS(capget, (&(struct __user_cap_header_struct){.version = _LINUX_CAPABILITY_VERSION_3}), sets);
    return sets[0].effective & 1U << CAP_IPC_LOCK ? SIZE_MAX : limit_of(RLIMIT_MEMLOCK);
}

bool memory_limits_allow(size_t size)
{
    return memory_in_rings + size <=
           least(limit_of(RLIMIT_AS), memory_is_all_locked ? memory_lock_limit() : SIZE_MAX) / 4;
}
