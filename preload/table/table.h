/* The descriptor tables: which numbers stand for a connection, and which for an epoll set. */
#ifndef SDP_PRELOAD_TABLE_TABLE_H
#define SDP_PRELOAD_TABLE_TABLE_H

#include <stdatomic.h>
#include <stdbool.h>

/* It grows with the highest number in use. Reading takes no lock. */
struct table {
    atomic_uint size;
    void *_Atomic *_Atomic slots;
};

extern struct table connection_table __attribute__((visibility("hidden")));
extern struct table epoll_table __attribute__((visibility("hidden")));

static inline void *table_get(const struct table *table, int fd)
{
    if ((unsigned)fd >= atomic_load_explicit(&table->size, memory_order_acquire))
        return 0;
    void *_Atomic *slots = atomic_load_explicit(&table->slots, memory_order_acquire);
    return atomic_load_explicit(&slots[(unsigned)fd], memory_order_acquire);
}

static inline struct connection *connection_at(int fd)
{
    return table_get(&connection_table, fd);
}

static inline struct epoll_set *epoll_set_at(int fd)
{
    return table_get(&epoll_table, fd);
}

/* Under the control lock. table_put needs table_reserve first, which fails when memory is out. */
bool table_reserve(struct table *table, int fd);
void table_put(struct table *table, int fd, void *object);

/* Any number that stands for the object, or -1. */
int table_find(const struct table *table, const void *object);

#endif
