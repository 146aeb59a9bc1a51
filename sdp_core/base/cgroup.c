#include "sdp_core/base/cgroup.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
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

struct findings {
    size_t lowest, throttled_periods;
};

/* Takes the path of another file in the group's folder, and overwrites it: a fiber's stack is small. */
static size_t count_throttled_periods(char path[TEXT_SIZE])
{
    static const char label[] = "nr_throttled ";
    char text[TEXT_SIZE / 2], *name = strrchr(path, '/');
    snprintf(name, (size_t)(path + TEXT_SIZE - name), "/cpu.stat");
    text_file_read(path, text, sizeof text);
    const char *line = strstr(text, label);
    return line ? strtoul(line + strlen(label), NULL, 10) : 0;
}

static void read_up_to_root(const struct hierarchy *hierarchy, const char *group, struct findings *found)
{
    for (int length = (int)strcspn(group, "\n"); length >= 0; length--) {
        char path[TEXT_SIZE];
        if (group[length] != '/' && group[length] != '\n')
            continue;
        snprintf(path, sizeof path, "%s%.*s/%s", hierarchy->mount, length, group, hierarchy->file);
        long value = text_file_number(path, -1);
        if (value <= 0)
            continue;
        found->lowest = least(found->lowest, (size_t)value);
        if (hierarchy->limit == CGROUP_CPU_QUOTA)
            found->throttled_periods += count_throttled_periods(path);
    }
}

static struct findings read_groups(enum cgroup_limit limit)
{
    char groups[TEXT_SIZE];
    struct findings found = {.lowest = SIZE_MAX};
    text_file_read("/proc/self/cgroup", groups, sizeof groups);
    for (const struct hierarchy *each = hierarchies; each < hierarchies + COUNT_OF(hierarchies); each++) {
        const char *line = each->limit == limit ? strstr(groups, each->key) : NULL;
        if (line)
            read_up_to_root(each, line + strlen(each->key), &found);
    }
    return found;
}

size_t cgroup_limit(enum cgroup_limit limit)
{
    return read_groups(limit).lowest;
}

size_t cgroup_throttled_periods(void)
{
    struct findings found = read_groups(CGROUP_CPU_QUOTA);
    return found.lowest == SIZE_MAX ? SIZE_MAX : found.throttled_periods;
}
