#include "sdp_core/base/cgroup.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "sdp_core/base/pool.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/base/text_file.h"

enum { TEXT_SIZE = 1024 };
enum cgroup_limit { CGROUP_CPU_QUOTA, CGROUP_MEMORY };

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

/* A waiting call reads these files, and a fiber's stack has no room for their text, nor for snprintf. */
struct texts {
    char groups[TEXT_SIZE], path[2 * TEXT_SIZE], statistics[TEXT_SIZE];
};

static const char *path_of(struct texts *texts, const char *mount, const char *group, size_t length, const char *file)
{
    stpcpy(stpcpy(mempcpy(stpcpy(texts->path, mount), group, length), "/"), file);
    return texts->path;
}

static void read_up_to_root(const struct hierarchy *hierarchy, const char *group, struct texts *texts,
                            struct findings *found)
{
    static const char label[] = "nr_throttled ";
    for (size_t length = strcspn(group, "\n") + 1; length--;) {
        if (group[length] != '/' && group[length] != '\n')
            continue;
        long value = text_file_number(path_of(texts, hierarchy->mount, group, length, hierarchy->file), -1);
        if (value <= 0)
            continue;
        found->lowest = least(found->lowest, (size_t)value);
        if (hierarchy->limit != CGROUP_CPU_QUOTA)
            continue;
        text_file_read(path_of(texts, hierarchy->mount, group, length, "cpu.stat"), texts->statistics, TEXT_SIZE);
        const char *line = strstr(texts->statistics, label);
        found->throttled_periods += line ? (size_t)strtol(line + strlen(label), NULL, 10) : 0;
    }
}

static struct findings read_groups(enum cgroup_limit limit)
{
    struct findings found = {.lowest = SIZE_MAX};
    struct texts *texts = pages_take(sizeof *texts);
    if (!texts)
        return found;
    text_file_read("/proc/self/cgroup", texts->groups, TEXT_SIZE);
    for (const struct hierarchy *each = hierarchies; each < hierarchies + COUNT_OF(hierarchies); each++) {
        const char *line = each->limit == limit ? strstr(texts->groups, each->key) : NULL;
        if (line)
            read_up_to_root(each, line + strlen(each->key), texts, &found);
    }
    pages_give(texts, sizeof *texts);
    return found;
}

size_t cgroup_memory_limit(void)
{
    return read_groups(CGROUP_MEMORY).lowest;
}

size_t cgroup_throttled_periods(void)
{
    struct findings found = read_groups(CGROUP_CPU_QUOTA);
    return found.lowest == SIZE_MAX ? SIZE_MAX : found.throttled_periods;
}
