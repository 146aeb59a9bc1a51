#include "sdp_core/connection/io_rings.h"

#include "sdp_core/base/list.h"
#include "sdp_core/base/pool.h"

struct io_ring {
    LIST_ENTRY(io_ring) link;
    int fd;
};

static struct pool pool = {.size = sizeof(struct io_ring)};
static LIST_HEAD(, io_ring) rings;

static struct io_ring *find(int fd)
{
    list_for_each (ring, LIST_FIRST(&rings), link.le_next)
        if (ring->fd == fd)
            return ring;
    return NULL;
}

bool io_rings_add(int fd)
{
    if (find(fd))
        return true;
    struct io_ring *ring = pool_take(&pool);
    if (!ring)
        return false;
    ring->fd = fd;
    LIST_INSERT_HEAD(&rings, ring, link);
    return true;
}

void io_rings_remove(int fd)
{
    struct io_ring *ring = find(fd);
    if (!ring)
        return;
    LIST_REMOVE(ring, link);
    pool_give(&pool, ring);
}

bool io_rings_have(int fd)
{
    return find(fd);
}
