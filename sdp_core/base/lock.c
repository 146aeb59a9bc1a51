#include "sdp_core/base/lock.h"

#include "sdp_core/base/sys.h"

enum { SPINS = 100, YIELDS = 20, NAP_NS = 50000 };

void lock_contended(struct lock *lock)
{
    for (unsigned round = 0; atomic_load_explicit(&lock->held, memory_order_relaxed) || !lock_try(lock); round++) {
        if (round < SPINS)
            cpu_relax();
        else if (round < SPINS + YIELDS)
            SYS(sched_yield);
        else /* A holder of lower priority runs only if we really sleep. */
            sys_sleep(NAP_NS);
    }
}
