/* A process chooses the path of its rules, and in a container every file and symbolic link. So root reads them with no
 * more rights than that process has. */
#include <grp.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/explain/explain.h"
#include "cli/message.h"
#include "conf/grammar.h"

struct rights rights_of(pid_t pid)
{
    struct rights rights = {.owner = proc_owner(pid)};
    char *line = proc_field(pid, "status", "Groups:"), *at = line ? line + strlen("Groups:") : NULL;

    for (char *end; at; at = end) {
        gid_t group = (gid_t)strtoul(at, &end, 10);
        if (end == at)
            break;
        rights.groups = grow_array(rights.groups, rights.group_count, sizeof group);
        rights.groups[rights.group_count++] = group;
    }
    free(line);
    /* Those of another user namespace do not hold in ours. */
    if (!rights.owner.user && !proc_namespace_differs(pid, "user"))
        rights.capabilities = proc_status(pid, "CapPrm", 16, 0);
    return rights;
}

static bool keep_only(uint64_t capabilities)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    if (syscall(SYS_capget, &header, sets))
        return false;
    for (size_t i = 0; i < _LINUX_CAPABILITY_U32S_3; i++, capabilities >>= 32)
        sets[i].effective = sets[i].permitted &= (uint32_t)capabilities;
    return !syscall(SYS_capset, &header, sets);
}

/* A user namespace may forbid setgroups, and its processes then all have the same. */
static bool take_groups(const struct rights *rights)
{
    size_t size = rights->group_count * sizeof(gid_t);
    gid_t *own = malloc(size + sizeof(gid_t));
    bool are_same = own && getgroups((int)rights->group_count + 1, own) == (int)rights->group_count &&
                    (!size || !memcmp(own, rights->groups, size));

    free(own);
    return are_same || !setgroups(rights->group_count, rights->groups);
}

/* Only the effective ids change, so that the user can neither signal nor trace this command. */
bool take_rights(const struct rights *rights, const char *root)
{
    libconfig_load(); /* ours, and never a container's */
    return (!*root || !chroot(root)) && !chdir("/") && take_groups(rights) && !setegid(rights->owner.group) &&
           !seteuid(rights->owner.user) && keep_only(rights->capabilities);
}
