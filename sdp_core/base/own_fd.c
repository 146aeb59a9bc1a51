#include "sdp_core/base/own_fd.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "sdp_core/base/pool.h"
#include "sdp_core/base/sys.h"

/* The kernel's table, which fork copies, grows with the highest number: hence a ceiling on where ours begin. */
enum { HIGHEST_BASE = 1 << 15, SLOTS = 1 << 17, LOWEST_BASE = 32 };

struct slot {
    int *_Atomic home;
    void *tag;
    bool is_inheritable;
};

static struct slot *_Atomic slots; /* by number */
static atomic_int lowest = SLOTS, highest = -1;
static int base;
static bool limit_is_near;

static struct slot *slot_of(int fd)
{
    return fd >= lowest && fd <= highest && slots[fd].home ? &slots[fd] : NULL;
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
    if (!slots)
        slots = pages_take(SLOTS * sizeof *slots);
    choose_base();
    if (!slots || base < LOWEST_BASE)
        return -1;
    int copy = (int)SYS(fcntl, fd, F_DUPFD_CLOEXEC, base);
    if (copy >= SLOTS)
        SYS(close, copy);
    if (copy < 0 || copy >= SLOTS)
        return -1;
    slots[copy].tag = NULL;
    slots[copy].is_inheritable = false;
    slots[copy].home = home;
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
        if (!slots[fd].is_inheritable) {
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
        if (slots[next].home)
            return (int)next;
    return -1;
}

int own_fd_evict(int fd)
{
    struct slot *old = slot_of(fd);
    int moved = place(old->home, fd);
    if (moved < 0)
        return -1;
    slots[moved].tag = old->tag;
    slots[moved].is_inheritable = old->is_inheritable;
    *old->home = moved;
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
