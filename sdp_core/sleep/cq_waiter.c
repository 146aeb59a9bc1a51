#include "sdp_core/sleep/cq_waiter.h"

#include "sdp_core/base/lock.h"
#include "sdp_core/base/sys.h"

enum { SLEPT = 1, CROWDED = 2 };

static struct lock lock;
static struct cq_watch *_Atomic current;
static atomic_uint sleepers, history;

bool cq_waiter_was_alone(void)
{
    return atomic_exchange(&history, 0) == SLEPT;
}

void cq_waiter_delegate(struct cq_watch *cq_watch)
{
    lock_take(&lock);
    current = cq_watch;
    lock_drop(&lock);
}

int cq_waiter_begin_sleep(bool can_watch)
{
    bool alone = !sleepers++ && can_watch;
    unsigned mark = alone ? SLEPT : CROWDED;
    if (!(history & mark))
        history |= mark;
    if (!current)
        return -1;
    lock_take(&lock);
    struct cq_watch *cq_watch = current;
    int fd = cq_watch && alone ? *cq_watch->fd : -1;
    if (cq_watch && !alone)
        work_schedule(&cq_watch->hand_back);
    lock_drop(&lock);
    return fd;
}

void cq_waiter_end_sleep(bool readable)
{
    sleepers--;
    if (!readable)
        return;
    lock_take(&lock);
    struct cq_watch *cq_watch = current;
    if (cq_watch)
        cq_watch->answer(cq_watch);
    lock_drop(&lock);
}

void cq_waiter_forked(void)
{
    current = NULL;
    sleepers = 0;
    lock_drop(&lock);
}
