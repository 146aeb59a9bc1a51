#include "sdp_core/base/own_fd.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/resource.h>

#include "common/log/destination.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/sys.h"

/* The kernel's table, which fork copies, grows with the highest number: hence a ceiling on where ours begin. */
enum { HIGHEST_BASE = 1 << 15, SLOTS = 1 << 17, BLOCK = 1024, SHARES = 20, FEW = 2 };

struct slot {
    int *_Atomic home;
    void *tag;
    bool is_inheritable, is_charged;
};

static struct slot *_Atomic blocks[SLOTS / BLOCK]; /* each is mapped when one of its numbers is first ours */
atomic_int own_fd_lowest = SLOTS;
static atomic_int highest = -1;
/* Those beyond the limit, as after it was lowered, take no number from the program, and do not count. */
static unsigned charged, charged_below;

static struct slot *slot_of(int fd)
{
    struct slot *block = fd >= own_fd_lowest && fd <= highest ? blocks[fd / BLOCK] : NULL;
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
static unsigned limit_now(void)
{
    struct rlimit limit = {0};
    SYS(prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
    return (unsigned)least(limit.rlim_cur, INT32_MAX);
}

static unsigned room_within(unsigned limit)
{
    if (limit != charged_below) {
        charged_below = limit;
        charged = 0;
        for (int fd = own_fd_next(0); fd >= 0 && (unsigned)fd < limit; fd = own_fd_next((unsigned)fd + 1))
            charged += slot_of(fd)->is_charged;
    }
    return limit / SHARES > charged ? limit / SHARES - charged : 0;
}

static unsigned counts(int fd)
{
    return slot_of(fd)->is_charged && (unsigned)fd < charged_below;
}

static unsigned base_for(unsigned limit)
{
    return (unsigned)least(limit - limit / SHARES, HIGHEST_BASE);
}

/* Descriptors outside the budget can fill our numbers. Then those just below are the last that the program needs. */
static long duplicate(int fd, unsigned limit)
{
    long copy = -EMFILE;
    for (unsigned base = base_for(limit), step = limit / SHARES; step && copy == -EMFILE; base -= step) {
        copy = SYS(fcntl, fd, F_DUPFD_CLOEXEC, base);
        if (base < limit / 2 + step)
            break;
    }
    return copy;
}

static bool enter(int *home, int fd)
{
    struct slot *slot = make_slot(fd);
    if (!slot)
        return false;
    slot->tag = NULL;
    slot->is_inheritable = slot->is_charged = false;
    slot->home = home;
    if (fd < own_fd_lowest)
        own_fd_lowest = fd;
    if (fd > highest)
        highest = fd;
    return true;
}

static int place(int *home, int fd, unsigned limit)
{
    int copy = (int)duplicate(fd, limit);
    if (copy < 0 || enter(home, copy))
        return copy < 0 ? -1 : copy;
    SYS(close, copy);
    return -1;
}

bool own_fd_copy(int *home, int fd)
{
    *home = fd < 0 ? -1 : place(home, fd, limit_now());
    return *home >= 0;
}

static bool take(int *home, int fd, unsigned limit)
{
    /* It is among our numbers already if the program has all the others, and then there may be none for a copy. */
    if ((unsigned)fd >= base_for(limit) && !SYS(fcntl, fd, F_SETFD, FD_CLOEXEC) && enter(home, fd))
        *home = fd;
    else if ((*home = place(home, fd, limit)) >= 0)
        SYS(close, fd);
    return *home >= 0;
}

bool own_fd_take(int *home, int fd)
{
    return take(home, fd, limit_now());
}

static void charge(int fd)
{
    slot_of(fd)->is_charged = true;
    charged += counts(fd);
}

bool own_fd_adopt(int *home, long fd)
{
    unsigned limit = limit_now();
    if (fd >= 0 && room_within(limit) && take(home, (int)fd, limit)) {
        charge(*home);
        return true;
    }
    if (fd >= 0)
        SYS(close, fd);
    *home = -1;
    return false;
}

bool own_fd_charge(int fd)
{
    bool has_room = own_fd_room();
    if (has_room)
        charge(fd);
    return has_room;
}

unsigned own_fd_budget(void)
{
    return limit_now() / SHARES;
}

unsigned own_fd_room(void)
{
    return room_within(limit_now());
}

enum reason own_fd_shortage(void)
{
    return own_fd_room() < FEW ? REASON_DESCRIPTOR_LIMIT : REASON_RESOURCES;
}

void own_fd_rehome(int *home, int *from)
{
    *home = *from;
    *from = -1;
    slot_of(*home)->home = home;
}

void own_fd_disown(int fd)
{
    struct slot *slot = slot_of(fd);
    if (!slot)
        return;
    charged -= counts(fd);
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
    for (long next = (long)most(fd, (size_t)own_fd_lowest); next <= highest; next++)
        if (slot_of((int)next))
            return (int)next;
    return -1;
}

int own_fd_evict(int fd)
{
    struct slot *old = slot_of(fd);
    int moved = place(old->home, fd, limit_now());
    if (moved < 0)
        return -1;
    slot_of(moved)->tag = old->tag;
    slot_of(moved)->is_inheritable = old->is_inheritable;
    if (old->is_charged)
        charge(moved);
    *old->home = moved;
    if (old->home == &destination_fd) /* the log takes no lock */
        destination_await_writers();
    own_fd_disown(fd);
    return moved;
}

void **own_fd_tag(int fd)
{
    struct slot *slot = slot_of(fd);
    return slot ? &slot->tag : NULL;
}
