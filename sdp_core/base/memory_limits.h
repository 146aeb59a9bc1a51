/* Rings take at most a quarter of the address space that the process may have. Under the control lock. */
#ifndef SDP_BASE_MEMORY_LIMITS_H
#define SDP_BASE_MEMORY_LIMITS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* Whether the rings would still fit with `size` bytes more. */
bool memory_limits_allow(size_t size);

/* The bytes that every path has mapped for rings; each adds and subtracts its own. */
extern size_t memory_in_rings;

/* After mlockall with MCL_FUTURE, the limit on locked memory bounds the address space too. Needs no lock. */
extern atomic_bool memory_is_all_locked;

/* RLIMIT_MEMLOCK, or SIZE_MAX if that does not bind the process. */
size_t memory_lock_limit(void);

#endif
