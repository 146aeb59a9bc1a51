#include "preload/table/table.h"

#include "sdp_core/base/pool.h"

enum { FIRST_SIZE = 1024 };

struct table connection_table, epoll_table;

bool table_reserve(struct table *table, int fd)
{
    unsigned old_size = table->size, size = old_size ? old_size : FIRST_SIZE;
    if ((unsigned)fd < old_size)
        return true;
    while (size <= (unsigned)fd)
        size *= 2;
    void *_Atomic *slots = pages_take(size * sizeof *slots);
    if (!slots)
        return false;
    for (unsigned i = 0; i < old_size; i++)
        atomic_init(&slots[i], table->slots[i]);
    /* The old slots stay mapped, for readers that are still in them. */
    table->slots = slots;
    table->size = size;
    return true;
}

void table_put(struct table *table, int fd, void *object)
{
    table->slots[fd] = object;
}

int table_find(const struct table *table, const void *object)
{
    for (int fd = 0; (unsigned)fd < table->size; fd++)
        if (table_get(table, fd) == object)
            return fd;
    return -1;
}
