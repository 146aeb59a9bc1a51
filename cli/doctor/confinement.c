/* What a process has shut itself off from: files by chroot, and a thread by a limit. */
#include <limits.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "cli/proc.h"
#include "sdp_core/base/cgroup.h"

static void note_fdinfo(const char *target, void *found)
{
    *(bool *)found |= !strncmp(target, "/proc/", strlen("/proc/")) && strstr(target, "/fdinfo/");
}

/* The library opens that before a chroot, and checks proofs through it. */
static bool holds_fdinfo(pid_t pid)
{
    bool found = false;

    proc_each_descriptor(pid, note_fdinfo, &found);
    return found;
}

void examine_root(pid_t pid, bool has_moved)
{
    char root[PATH_MAX] = "";

    /* The link is relative to the process's own mount namespace, so a container's root reads as /. */
    if (readlink(proc_path(pid, "root").text, root, sizeof root - 1) <= 0 || strcmp(root, "/") == 0)
        return;
    if (access(proc_path(pid, "root/proc/sys").text, F_OK) == 0 || holds_fdinfo(pid))
        found_limit("sandbox", "For RDMA, put the key and the RDMA libraries in there too.",
                    "it is in a chroot, %s, and cannot read files outside it", root);
    else
        (has_moved ? found_limit : found_problem)(
            "sandbox",
            "Mount /proc in there, or turn the program's chroot off. RDMA also needs the key and the RDMA libraries.",
            "it is in a chroot, %s, which lacks the /proc that shm needs", root);
}

static unsigned long threads_of_user(unsigned long user)
{
    DIR *folder = opendir("/proc");
    unsigned long count = 0;

    for (pid_t pid; (pid = proc_next(folder));)
        if (proc_owner(pid).user == user)
            count += proc_status(pid, "Threads", 10, 0);
    if (folder)
        closedir(folder);
    return count;
}

static void examine_user_limit(pid_t pid)
{
    static const char name[] = "Max processes";
    char *line = proc_line(pid, "limits", name), *end = NULL;
    unsigned long user = proc_owner(pid).user, lifting = 1UL << CAP_SYS_RESOURCE | 1UL << CAP_SYS_ADMIN;
    bool is_exempt = !user || (proc_status(pid, "CapEff", 16, 0) & lifting && !proc_namespace_differs(pid, "user"));

    if (!line)
        return;
    unsigned long limit = strtoul(line + strlen(name), &end, 10), used = threads_of_user(user);
    if (end != line + strlen(name) && !is_exempt && used >= limit)
        found_problem("sandbox", "Raise `ulimit -u` (LimitNPROC in a unit), or the program's own setting for it.",
                      "its process limit is %lu and its user has %lu, so the library cannot start its thread", limit,
                      used);
    free(line);
}

static void examine_cgroup_limit(pid_t pid)
{
    char group[CGROUP_NAME_SIZE];
    size_t limit = cgroup_reached_process_limit(proc_path(pid, "cgroup").text, group);

    if (limit != SIZE_MAX)
        found_problem("sandbox", "Raise TasksMax in its unit, or the container's limit on processes.",
                      "the cgroup %s is at its process limit of %zu, so the library cannot start its thread",
                      *group ? group : "/", limit);
}

void examine_process_limits(pid_t pid)
{
    examine_user_limit(pid);
    examine_cgroup_limit(pid);
}
