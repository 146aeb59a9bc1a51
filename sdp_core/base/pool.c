#include "sdp_core/base/pool.h"

#include <sys/mman.h>

#include "sdp_core/base/sys.h"

/* LeakSanitizer does not look for pointers in pages that it did not allocate. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#define SHOW_TO_LEAK_CHECK(pages, size) __lsan_register_root_region(pages, size)
#else
#define SHOW_TO_LEAK_CHECK(pages, size) ((void)0)
#endif

enum { CHUNK = 64 << 10, LINE = 64 };

/* It follows its object, whose bytes stay untouched while free. */
struct pool_slot {
    struct pool_slot *next;
};

void *pages_take(size_t size)
{
    int saved = errno;
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    errno = saved;
    return pages == MAP_FAILED ? NULL : pages;
}

void pages_give(void *pages, size_t size)
{
    munmap(pages, size);
}

void *pool_take(struct pool *pool)
{
    struct pool_slot *slot = pool->free;
    if (slot) {
        pool->free = slot->next;
        return (char *)slot - pool->size;
    }
    size_t stride = (pool->size + sizeof *slot + LINE - 1) / LINE * LINE;
    if ((size_t)(pool->fresh_end - pool->fresh) < stride) {
        char *chunk = pages_take(CHUNK);
        if (!chunk)
            return NULL;
        SHOW_TO_LEAK_CHECK(chunk, CHUNK);
        pool->fresh = chunk;
        pool->fresh_end = chunk + CHUNK;
    }
    pool->fresh += stride;
    return pool->fresh - stride;
}

void pool_give(struct pool *pool, void *object)
{
    struct pool_slot *slot = (void *)((char *)object + pool->size);
    slot->next = pool->free;
    pool->free = slot;
}
