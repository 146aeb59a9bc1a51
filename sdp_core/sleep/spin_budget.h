/* Whether the waiters of this process may spin, and for how long. */
#ifndef SDP_SLEEP_SPIN_BUDGET_H
#define SDP_SLEEP_SPIN_BUDGET_H

#include <stdbool.h>
#include <stdint.h>

/* Before each spin. False with spin_us = 0, and while the cgroup is being throttled. */
bool spin_budget_allows(void);

/* The process is about to lose sight of the cgroup's files, perhaps. If it has a quota now, it counts as throttled
 * whenever it cannot see them. */
void spin_budget_before_losing_files(void);

/* The setting spin_us in nanoseconds, or `automatic` if that is auto. */
uint64_t spin_budget_or(uint64_t automatic);

#endif
