#include "sdp_core/base/cgroup.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "sdp_core/base/pool.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/base/text_file.h"

#define OWN_LIST "/proc/self/cgroup"

enum { TEXT_SIZE = 1024 };
enum cgroup_limit { CGROUP_CPU_QUOTA, CGROUP_MEMORY, CGROUP_PROCESSES };

static const struct hierarchy {
    enum cgroup_limit limit;
    const char *key, *mount, *file;
} hierarchies[] = {
    {CGROUP_CPU_QUOTA, "0::", "/sys/fs/cgroup", "cpu.max"},
    {CGROUP_CPU_QUOTA, ":cpu,cpuacct:", "/sys/fs/cgroup/cpu", "cpu.cfs_quota_us"},
    {CGROUP_CPU_QUOTA, ":cpu:", "/sys/fs/cgroup/cpu", "cpu.cfs_quota_us"},
    {CGROUP_MEMORY, "0::", "/sys/fs/cgroup", "memory.max"},
    {CGROUP_MEMORY, ":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"},
    {CGROUP_PROCESSES, "0::", "/sys/fs/cgroup", "pids.max"},
    {CGROUP_PROCESSES, ":pids:", "/sys/fs/cgroup/pids", "pids.max"},
};

struct findings {
    size_t lowest, throttled_periods;
    char *full_group; /* for CGROUP_PROCESSES; else NULL */
};

/* A waiting call reads these files, and a fiber's stack has no room for their text, nor for snprintf. */
struct texts {
    char groups[CGROUP_NAME_SIZE], path[CGROUP_NAME_SIZE + TEXT_SIZE], statistics[TEXT_SIZE];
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
        if (found->full_group) {
            if (value < 0 ||
                text_file_number(path_of(texts, hierarchy->mount, group, length, "pids.current"), -1) < value)
                continue;
            found->lowest = (size_t)value;
            *(char *)mempcpy(found->full_group, group, length) = '\0';
            return;
        }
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

static struct findings read_groups(const char *list, enum cgroup_limit limit, char *full_group)
{
    struct findings found = {.lowest = SIZE_MAX, .full_group = full_group};
    struct texts *texts = pages_take(sizeof *texts);
    if (!texts)
        return found;
    text_file_read(list, texts->groups, sizeof texts->groups);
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
    return read_groups(OWN_LIST, CGROUP_MEMORY, NULL).lowest;
}

size_t cgroup_throttled_periods(void)
{
    struct findings found = read_groups(OWN_LIST, CGROUP_CPU_QUOTA, NULL);
    return found.lowest == SIZE_MAX ? SIZE_MAX : found.throttled_periods;
}

size_t cgroup_reached_process_limit(const char *list, char group[CGROUP_NAME_SIZE])
{
    return read_groups(list, CGROUP_PROCESSES, group).lowest;
}
