#include "sdp_core/sleep/cq_waiter.h"

#include "sdp_core/base/lock.h"
#include "sdp_core/base/sys.h"

enum { SLEPT = 1, CROWDED = 2 };

static struct lock lock;
static struct post *_Atomic current;
static atomic_uint sleepers, history;

bool sentry_was_alone(void)
{
    return atomic_exchange(&history, 0) == SLEPT;
}

void sentry_set(struct post *post)
{
    lock_take(&lock);
    current = post;
    lock_drop(&lock);
}

int sentry_begin_sleep(bool can_watch)
{
    bool alone = !sleepers++ && can_watch;
    unsigned mark = alone ? SLEPT : CROWDED;
    if (!(history & mark))
        history |= mark;
    if (!current)
        return -1;
    lock_take(&lock);
    struct post *post = current;
    int fd = post && alone ? *post->fd : -1;
    if (post && !alone)
        errand_request(&post->relief);
    lock_drop(&lock);
    return fd;
}

void sentry_end_sleep(bool readable)
{
    sleepers--;
    if (!readable)
        return;
    lock_take(&lock);
    struct post *post = current;
    if (post)
        post->answer(post);
    lock_drop(&lock);
}

void sentry_forked(void)
{
    current = NULL;
    sleepers = 0;
    lock_drop(&lock);
}
