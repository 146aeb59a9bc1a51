/* The limits that a process's control group sets, in either version of the hierarchy. */
#ifndef SDP_BASE_CGROUP_H
#define SDP_BASE_CGROUP_H

#include <stddef.h>

enum { CGROUP_NAME_SIZE = 4096 };

/* The lowest of this process's group's and its ancestors', or SIZE_MAX. It reads several files. */
size_t cgroup_memory_limit(void);

/* How often a CPU quota has stopped this process's cgroup, or one above it. SIZE_MAX if there is no quota. */
size_t cgroup_throttled_periods(void);

/* The limit of the nearest group that can take no more processes, with its name; or SIZE_MAX. `list` is some process's
 * /proc/PID/cgroup. */
size_t cgroup_reached_process_limit(const char *list, char group[CGROUP_NAME_SIZE]);

#endif
