#include "sdp_core/base/memory_limits.h"

#include <linux/capability.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "common/input/environment.h"
#include "conf/conf.h"
#include "sdp_core/base/cgroup.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/base/text_file.h"

/* The spare ones are for the service thread's stack, tables and pools. */
enum { DEFAULT_MAX_MAP_COUNT = 65530, SPARE_MAPPINGS = 32 };

size_t memory_in_rings, mappings_for_rings;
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

static size_t physical_memory(void)
{
    static const char label[] = "MemTotal:";
    char text[64];
    text_file_read("/proc/meminfo", text, sizeof text);
    return strncmp(text, label, strlen(label)) ? SIZE_MAX : strtoull(text + strlen(label), NULL, 10) << 10;
}

static size_t ring_memory_limit(void)
{
    static size_t by_default;
    if (conf_settings()->memory_limit != LARGE_SIZE_AUTO)
        return conf_settings()->memory_limit;
    if (!by_default)
        by_default = least(cgroup_memory_limit(), physical_memory()) / 4;
    return by_default;
}

static size_t mapping_limit(void)
{
    static size_t limit;
    if (!limit)
        limit = (size_t)text_file_number("/proc/sys/vm/max_map_count", DEFAULT_MAX_MAP_COUNT);
    return limit;
}

const char *memory_mapping_limit_name(void)
{
    return mappings_for_rings + 1 + SPARE_MAPPINGS > mapping_limit() / 4 ? "vm.max_map_count" : "ulimit -v";
}

enum reason memory_limit_in_the_way(size_t size, size_t count)
{
    size_t wanted = memory_in_rings + count * size, mappings = mappings_for_rings + count + SPARE_MAPPINGS;
    if (wanted > ring_memory_limit() / environment_local_ranks())
        return REASON_MEMORY_LIMIT;
    if (wanted > limit_of(RLIMIT_AS) / 4 || (count && mappings > mapping_limit() / 4))
        return REASON_MAPPING_LIMIT;
    return memory_is_all_locked && wanted > memory_lock_limit() / 4 ? REASON_RESOURCES : REASON_NONE;
}
