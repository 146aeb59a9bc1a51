/* The limits that this process's control group sets, in either version of the hierarchy. */
#ifndef SDP_BASE_CGROUP_H
#define SDP_BASE_CGROUP_H

#include <stddef.h>

/* The lowest of the group's and its ancestors', or SIZE_MAX. It reads several files. */
size_t cgroup_memory_limit(void);

/* How often a CPU quota has stopped this process's cgroup, or one above it. SIZE_MAX if there is no quota. */
size_t cgroup_throttled_periods(void);

#endif
