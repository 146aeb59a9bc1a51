/* Whether the waiters of this process may spin, and for how long. */
#ifndef SDP_SLEEP_SPIN_BUDGET_H
#define SDP_SLEEP_SPIN_BUDGET_H

#include <stdbool.h>
#include <stdint.h>

/* Before each spin. False with spin_us = 0, and while the cgroup is being throttled. */
bool spin_budget_allows(void);

/* The setting spin_us in nanoseconds, or `automatic` if that is auto. */
uint64_t spin_budget_or(uint64_t automatic);

#endif
