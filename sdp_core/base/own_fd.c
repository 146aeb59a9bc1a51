#include "sdp_core/base/own_fd.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "common/log/destination.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/sys.h"

/* The kernel's table, which fork copies, grows with the highest number: hence a ceiling on where ours begin. */
enum { HIGHEST_BASE = 1 << 15, SLOTS = 1 << 17, LOWEST_BASE = 32, BLOCK = 1024 };

struct slot {
    int *_Atomic home;
    void *tag;
    bool is_inheritable;
};

static struct slot *_Atomic blocks[SLOTS / BLOCK]; /* each is mapped when one of its numbers is first ours */
static atomic_int lowest = SLOTS, highest = -1;
static int base;
static bool limit_is_near;

static struct slot *slot_of(int fd)
{
    struct slot *block = fd >= lowest && fd <= highest ? blocks[fd / BLOCK] : NULL;
    return block && block[fd % BLOCK].home ? &block[fd % BLOCK] : NULL;
}

static struct slot *make_slot(int fd)
{
    if (fd >= SLOTS)
        return NULL;
    if (!blocks[fd / BLOCK])
        blocks[fd / BLOCK] = pages_take(BLOCK * sizeof(struct slot));
    struct slot *block = blocks[fd / BLOCK];
    return block ? &block[fd % BLOCK] : NULL;
}

/* Anew each time, as servers raise their limit once they have read their configuration. */
static void choose_base(void)
{
    struct rlimit limit = {0};
    SYS(prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
    limit_is_near = limit.rlim_cur < SLOTS;
    base = (int)least(limit.rlim_cur / 2, HIGHEST_BASE);
}

static int place(int *home, int fd)
{
    choose_base();
    int copy = base < LOWEST_BASE ? -1 : (int)SYS(fcntl, fd, F_DUPFD_CLOEXEC, base);
    if (copy < 0)
        return -1;
    struct slot *slot = make_slot(copy);
    if (!slot) {
        SYS(close, copy);
        return -1;
    }
    slot->tag = NULL;
    slot->is_inheritable = false;
    slot->home = home;
    if (copy < lowest)
        lowest = copy;
    if (copy > highest)
        highest = copy;
    return copy;
}

bool own_fd_copy(int *home, int fd)
{
    *home = fd < 0 ? -1 : place(home, fd);
    return *home >= 0;
}

bool own_fd_adopt(int *home, long fd)
{
    /* A new descriptor gets the lowest free number, so it shows how many the program has left. */
    bool placed = own_fd_copy(home, own_fd_crowded_by((int)fd) ? -1 : (int)fd);
    if (fd >= 0)
        SYS(close, fd);
    return placed;
}

void own_fd_disown(int fd)
{
    struct slot *slot = slot_of(fd);
    if (slot)
        slot->home = NULL;
}

void own_fd_close(int *home)
{
    int fd = *home;
    if (fd < 0)
        return;
    *home = -1;
    own_fd_disown(fd);
    SYS(close, fd);
}

void own_fd_keep_in_children(int fd)
{
    slot_of(fd)->is_inheritable = true;
}

void own_fd_forked(void)
{
    /* Homes stay as they are: some lie in memory that a child does not get. */
    for (int fd = own_fd_next(0); fd >= 0; fd = own_fd_next((unsigned)fd + 1)) {
        if (!slot_of(fd)->is_inheritable) {
            own_fd_disown(fd);
            SYS(close, fd);
        }
    }
}

bool own_fd_is(int fd)
{
    return slot_of(fd);
}

int own_fd_next(unsigned fd)
{
    for (long next = (long)most(fd, (size_t)lowest); next <= highest; next++)
        if (slot_of((int)next))
            return (int)next;
    return -1;
}

int own_fd_evict(int fd)
{
    struct slot *old = slot_of(fd);
    int moved = place(old->home, fd);
    if (moved < 0)
        return -1;
    slot_of(moved)->tag = old->tag;
    slot_of(moved)->is_inheritable = old->is_inheritable;
    *old->home = moved;
    if (old->home == &destination_fd) /* the log takes no lock */
        destination_await_writers();
    old->home = NULL;
    return moved;
}

bool own_fd_crowded_by(int fd)
{
    if (!base || !limit_is_near || fd < base - base / 16)
        return false;
    choose_base();
    return limit_is_near && fd >= base - base / 16;
}

void **own_fd_tag(int fd)
{
    struct slot *slot = slot_of(fd);
    return slot ? &slot->tag : NULL;
}
