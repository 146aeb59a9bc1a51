/* A lock for short stretches. Free, it costs one exchange; a waiter spins, yields, then sleeps briefly, so unlocking is
 * a store. Hold it only between deferral_enter and deferral_leave, or on the service thread. */
#ifndef SDP_BASE_LOCK_H
#define SDP_BASE_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

struct lock {
    atomic_bool held;
};

void lock_contended(struct lock *lock);

static inline bool lock_try(struct lock *lock)
{
    return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

static inline void lock_take(struct lock *lock)
{
    if (!lock_try(lock))
        lock_contended(lock);
}

static inline void lock_drop(struct lock *lock)
{
    atomic_store_explicit(&lock->held, false, memory_order_release);
}

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb");
#endif
}

#endif
