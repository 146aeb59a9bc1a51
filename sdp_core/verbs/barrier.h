#ifndef SDP_VERBS_BARRIER_H
#define SDP_VERBS_BARRIER_H

#include <stdatomic.h>

/* Orders a store before a later load, as an adapter sees them. On arm64, C11's fence covers only the other CPUs. */
static inline void device_barrier(void)
{
#ifdef __aarch64__
    __asm__ volatile("dmb osh" ::: "memory");
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

#endif
