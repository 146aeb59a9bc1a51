#include "sdp_core/base/scratch.h"

#include <stdatomic.h>

#include "sdp_core/base/pool.h"
#include "sdp_core/base/sys.h"

enum { SPARES = 32, GRAIN = 64 << 10 };

struct block {
    size_t size;
    max_align_t bytes[];
};

static struct block *_Atomic spares[SPARES];

void *scratch_take(size_t size)
{
    size = (size + sizeof(struct block) + GRAIN - 1) / GRAIN * GRAIN;
    struct block *block = NULL;
    for (size_t i = 0; i < SPARES && !block; i++)
        block = spares[i] ? atomic_exchange(&spares[i], NULL) : NULL;
    if (block && block->size >= size)
        return block->bytes;
    if (block)
        pages_give(block, block->size);
    if (!(block = pages_take(size)))
        return NULL;
    block->size = size;
    return block->bytes;
}

void scratch_give(void *scratch)
{
    if (!scratch)
        return;
    struct block *block = CONTAINER_OF(scratch, struct block, bytes);
    for (size_t i = 0; i < SPARES && block; i++)
        block = atomic_exchange(&spares[i], block);
    if (block)
        pages_give(block, block->size);
}
