/* Preloaded: counts the bytes that pass through memcpy and memmove, and prints the sum at exit. Those of a KiB or more
 * cost COPY_PRICE, if that is set. */
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/verbs/price.h"

void *__memmove_chk(void *to, const void *from, size_t count, size_t room);

static atomic_size_t copied;

void *memmove(void *to, const void *from, size_t count)
{
    copied += count;
    if (count >= 1024)
        pay(getenv("COPY_PRICE"), count);
    return __memmove_chk(to, from, count, count);
}

void *memcpy(void *to, const void *from, size_t count)
{
    return memmove(to, from, count);
}

__attribute__((destructor)) static void report(void)
{
    dprintf(STDERR_FILENO, "copied %zu\n", copied);
}
