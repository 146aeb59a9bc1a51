/* Objects of one type, without malloc, so usable in a signal handler. Memory is never unmapped or given to another
 * type, so a stale pointer may still be read. Under the control lock. */
#ifndef SDP_BASE_POOL_H
#define SDP_BASE_POOL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

struct pool {
    size_t size; /* of an object */
    struct pool_slot *free;
    char *fresh, *fresh_end;
};

/* Zeroed the first time; afterwards as it was given back. NULL when memory is out. */
void *pool_take(struct pool *pool);
void pool_give(struct pool *pool, void *object);

/* Adds a reference through a pointer that may be stale. False if the object is free. Needs no lock. */
static inline bool pool_hold(atomic_uint *references)
{
    unsigned count = atomic_load_explicit(references, memory_order_relaxed);
    while (count && !atomic_compare_exchange_weak(references, &count, count + 1))
        continue;
    return count;
}

/* Zeroed private pages, or NULL. */
void *pages_take(size_t size);
void pages_give(void *pages, size_t size);

#endif
