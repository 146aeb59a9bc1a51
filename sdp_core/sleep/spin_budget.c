#include "sdp_core/sleep/spin_budget.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "conf/conf.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/base/text_file.h"

enum { TEXT_SIZE = 1024 };

static const struct hierarchy {
    const char *key, *mount, *quota_file;
} hierarchies[] = {
    {"0::", "/sys/fs/cgroup", "cpu.max"},
    {":cpu,cpuacct:", "/sys/fs/cgroup/cpu", "cpu.cfs_quota_us"},
    {":cpu:", "/sys/fs/cgroup/cpu", "cpu.cfs_quota_us"},
};

/* Looks at the group and each of its ancestors. */
static bool group_has_quota(const struct hierarchy *hierarchy, const char *group, int length)
{
    for (; length >= 0; length--) {
        char path[TEXT_SIZE];
        if (group[length] != '/' && group[length] != '\n')
            continue;
        snprintf(path, sizeof path, "%s%.*s/%s", hierarchy->mount, length, group, hierarchy->quota_file);
        if (text_file_number(path, -1) > 0)
            return true;
    }
    return false;
}

static bool has_quota(void)
{
    char groups[TEXT_SIZE];
    text_file_read("/proc/self/cgroup", groups, sizeof groups);
    for (size_t i = 0; i < COUNT_OF(hierarchies); i++) {
        const char *line = strstr(groups, hierarchies[i].key);
        const char *group = line ? line + strlen(hierarchies[i].key) : NULL;
        if (group && group_has_quota(&hierarchies[i], group, (int)strcspn(group, "\n")))
            return true;
    }
    return false;
}

uint64_t spin_budget(void)
{
    static _Atomic uint64_t budget = NEVER;
    if (UNLIKELY(budget == NEVER))
        budget = has_quota() ? 0 : conf_settings()->spin_us * MICROSECOND;
    return budget;
}
