/* What a process has shut itself off from: files by chroot, and a thread by a limit. */
#include <limits.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "cli/message.h"
#include "cli/proc.h"
#include "sdp_core/base/text_file.h"

#define CGROUPS "/sys/fs/cgroup"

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

static unsigned long real_user(pid_t pid)
{
    char *line = proc_line(pid, "status", "Uid:\t");
    unsigned long user = line ? strtoul(line + strlen("Uid:\t"), NULL, 10) : ULONG_MAX;

    free(line);
    return user;
}

static unsigned long threads_of_user(unsigned long user)
{
    DIR *folder = opendir("/proc");
    unsigned long count = 0;

    for (pid_t pid; (pid = proc_next(folder));)
        if (real_user(pid) == user)
            count += proc_status(pid, "Threads", 10, 0);
    if (folder)
        closedir(folder);
    return count;
}

static void examine_user_limit(pid_t pid)
{
    static const char name[] = "Max processes";
    char *line = proc_line(pid, "limits", name), *end = NULL;
    unsigned long user = real_user(pid), lifting = 1UL << CAP_SYS_RESOURCE | 1UL << CAP_SYS_ADMIN;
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

static long cgroup_number(const char *mount, const char *group, const char *file)
{
    char *path = format_text("%s%s/%s", mount, group, file);
    long number = text_file_number(path, -1);

    free(path);
    return number;
}

/* `start` begins the group's line in /proc/PID/cgroup. The limit of each group above it holds too. */
static void examine_cgroup_limit(pid_t pid, const char *start, const char *mount)
{
    char *line = proc_line(pid, "cgroup", start), *group = line ? strchr(line, '/') : NULL;

    if (group)
        *strchrnul(group, '\n') = '\0';
    for (char *slash = group; slash;) {
        long limit = cgroup_number(mount, group, "pids.max");
        if (limit >= 0 && cgroup_number(mount, group, "pids.current") >= limit) {
            found_problem("sandbox", "Raise TasksMax in its unit, or the container's limit on processes.",
                          "the cgroup %s is at its process limit of %ld, so the library cannot start its thread",
                          *group ? group : "/", limit);
            break;
        }
        if ((slash = strrchr(group, '/')))
            *slash = '\0';
    }
    free(line);
}

void examine_process_limits(pid_t pid)
{
    examine_user_limit(pid);
    examine_cgroup_limit(pid, "0::/", CGROUPS);
    examine_cgroup_limit(pid, ":pids:/", CGROUPS "/pids");
}
