#include "sdp_core/base/cgroup.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "sdp_core/base/sys.h"
#include "sdp_core/base/text_file.h"

enum { TEXT_SIZE = 1024 };

static const struct hierarchy {
    enum cgroup_limit limit;
    const char *key, *mount, *file;
} hierarchies[] = {
    {CGROUP_CPU_QUOTA, "0::", "/sys/fs/cgroup", "cpu.max"},
    {CGROUP_CPU_QUOTA, ":cpu,cpuacct:", "/sys/fs/cgroup/cpu", "cpu.cfs_quota_us"},
    {CGROUP_CPU_QUOTA, ":cpu:", "/sys/fs/cgroup/cpu", "cpu.cfs_quota_us"},
    {CGROUP_MEMORY, "0::", "/sys/fs/cgroup", "memory.max"},
    {CGROUP_MEMORY, ":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"},
};

static size_t lowest_up_to_root(const struct hierarchy *hierarchy, const char *group)
{
    size_t lowest = SIZE_MAX;
    for (int length = (int)strcspn(group, "\n"); length >= 0; length--) {
        char path[TEXT_SIZE];
        if (group[length] != '/' && group[length] != '\n')
            continue;
        snprintf(path, sizeof path, "%s%.*s/%s", hierarchy->mount, length, group, hierarchy->file);
        long value = text_file_number(path, -1);
        lowest = value > 0 ? least(lowest, (size_t)value) : lowest;
    }
    return lowest;
}

size_t cgroup_limit(enum cgroup_limit limit)
{
    char groups[TEXT_SIZE];
    size_t lowest = SIZE_MAX;
    text_file_read("/proc/self/cgroup", groups, sizeof groups);
    for (const struct hierarchy *each = hierarchies; each < hierarchies + COUNT_OF(hierarchies); each++) {
        const char *line = each->limit == limit ? strstr(groups, each->key) : NULL;
        if (line)
            lowest = least(lowest, lowest_up_to_root(each, line + strlen(each->key)));
    }
    return lowest;
}
