/* One direction of a connection, with the lock that its data calls take. */
#ifndef SDP_PATH_DIRECTION_H
#define SDP_PATH_DIRECTION_H

#include "sdp_core/base/lock.h"
#include "sdp_core/path/path.h"

struct direction {
    _Alignas(64) struct lock lock;
    struct channel *_Atomic fast; /* set while the ring serves this direction with no questions asked */
    int fd;                       /* the descriptor for which it does: a caller's pointer may be older than a close */
    quick_call *_Atomic quick;    /* never NULL, and safe to call in any state */
    _Atomic uint64_t calls;       /* data calls that carried bytes, on any path */
    _Atomic uint64_t in_kernel;   /* calls now inside libc, below a generation count: see plain.h */
    _Atomic uint64_t tcp_bytes;   /* our own count, to compare with the kernel's */
    bool count_is_stale;          /* another process may have used the socket */
};

/* Two threads may lose a count between them, which only makes the connection seem less busy. */
static inline void direction_count_call(struct direction *direction)
{
    uint64_t calls = atomic_load_explicit(&direction->calls, memory_order_relaxed);
    atomic_store_explicit(&direction->calls, calls + 1, memory_order_relaxed);
}

static inline bool direction_is_quiet(const struct direction *direction)
{
    return !(uint32_t)direction->in_kernel;
}

/* Begins a new generation, in which the calls that are now inside libc no longer count. */
static inline void direction_forget_calls(struct direction *direction)
{
    direction->in_kernel = (direction->in_kernel | UINT32_MAX) + 1;
}

#endif
