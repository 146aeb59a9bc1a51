/* Rings take at most this rank's share of `memory_limit`, and a quarter of the mappings and of the address space that
 * the process may have. Under the control lock. */
#ifndef SDP_BASE_MEMORY_LIMITS_H
#define SDP_BASE_MEMORY_LIMITS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "sdp_core/base/reason.h"

/* The limit that `count` more channels of `size` bytes would pass, if any. The first call reads files. */
enum reason memory_limit_in_the_way(size_t size, size_t count);

static inline bool memory_limits_allow(size_t size)
{
    return !memory_limit_in_the_way(size, size > 0);
}

/* The bytes that every path has mapped for rings, and in how many mappings; each adds and subtracts its own. */
extern size_t memory_in_rings, mappings_for_rings;

/* After mlockall with MCL_FUTURE, the limit on locked memory bounds the address space too. Needs no lock. */
extern atomic_bool memory_is_all_locked;

/* RLIMIT_MEMLOCK, or SIZE_MAX if that does not bind the process. */
size_t memory_lock_limit(void);

/* Which of the two limits behind REASON_MAPPING_LIMIT has been reached. */
const char *memory_mapping_limit_name(void);

#endif
