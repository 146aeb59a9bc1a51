/* Makes the probe a program with its own malloc, as Redis is, and with exported names that libconfig also has. */
#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

enum { HEADER = alignof(max_align_t) };

static alignas(HEADER) char heap[64 << 20];
static atomic_size_t used;

void *malloc(size_t size)
{
    char *block = heap + atomic_fetch_add(&used, (size / HEADER + 2) * HEADER);

    memcpy(block, &size, sizeof size);
    return block + HEADER;
}

void free(void *block)
{
    if (block && ((char *)block < heap || (char *)block >= heap + sizeof heap))
        abort();
}

void *calloc(size_t count, size_t size)
{
    return malloc(count * size);
}

void *realloc(void *block, size_t size)
{
    size_t old_size = 0;

    if (!block)
        return malloc(size);
    memcpy(&old_size, (char *)block - HEADER, sizeof old_size);
    return memcpy(malloc(size), block, old_size < size ? old_size : size);
}

#define CLASH(name) \
    void name(void) \
    {               \
        abort();    \
    }
CLASH(config_init)
CLASH(config_setting_add)
CLASH(strbuf_append)
CLASH(libconfig_yyparse)
