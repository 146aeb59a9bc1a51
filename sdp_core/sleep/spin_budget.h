/* How long a waiter of this process may spin. */
#ifndef SDP_SLEEP_SPIN_BUDGET_H
#define SDP_SLEEP_SPIN_BUDGET_H

#include <stdint.h>

/* The setting spin_us, or 0 under a CPU quota, where spinning would use up the time that the work needs. */
uint64_t spin_budget(void);

#endif
