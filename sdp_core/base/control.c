#include "sdp_core/base/control.h"

#include <linux/futex.h>
#include <pthread.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/guard.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local unsigned depth;
/* A bare futex, as pthread_cond_wait is a cancellation point. */
static _Atomic uint32_t announcements;
static unsigned waiters;

void control_lock(void)
{
    if (depth)
        guard_enter();
    else
        guard_enter_and_lock(&mutex);
    depth++;
}

void control_unlock(void)
{
    if (!--depth)
        pthread_mutex_unlock(&mutex);
    guard_leave();
}

bool control_wait(uint64_t deadline)
{
    struct timespec left = clock_timespec(clock_left(deadline, clock_now()));
    if (!left.tv_sec && !left.tv_nsec)
        return false;
    uint32_t seen = announcements;
    waiters++;
    pthread_mutex_unlock(&mutex);
    SYS(futex, &announcements, FUTEX_WAIT_PRIVATE, seen, &left);
    pthread_mutex_lock(&mutex);
    waiters--;
    return true;
}

void control_announce(void)
{
    if (!waiters)
        return;
    announcements++;
    SYS(futex, &announcements, FUTEX_WAKE_PRIVATE, INT32_MAX);
}

void control_forked(void)
{
    waiters = 0;
}
