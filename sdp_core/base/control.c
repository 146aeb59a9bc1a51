#include "sdp_core/base/control.h"

#include <linux/futex.h>
#include <pthread.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/fd_gate.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local unsigned depth;
/* A bare futex, as pthread_cond_wait is a cancellation point. */
static _Atomic uint32_t announcements;
static unsigned waiters;

void control_lock(void)
{
    deferral_enter();
    if (!depth && pthread_mutex_trylock(&mutex)) {
        deferral_step_out();
        fd_gate_enter(); /* the service thread may hold the lock while it waits for that */
        deferral_enter_and_lock(&mutex);
        fd_gate_leave_now();
    }
    depth++;
}

void control_unlock(void)
{
    if (!--depth)
        pthread_mutex_unlock(&mutex);
    deferral_leave();
}

static void sleep_unlocked(_Atomic uint32_t *word, int operation, uint32_t seen, uint64_t span)
{
    struct timespec timeout = clock_timespec(span);
    fd_gate_enter();
    pthread_mutex_unlock(&mutex);
    SYS(futex, word, operation, seen, &timeout);
    pthread_mutex_lock(&mutex);
    fd_gate_leave_now();
}

bool control_wait(uint64_t deadline)
{
    uint64_t left = clock_left(deadline, clock_now());
    if (!left)
        return false;
    waiters++;
    sleep_unlocked(&announcements, FUTEX_WAIT_PRIVATE, announcements, left);
    waiters--;
    return true;
}

void control_wait_on(_Atomic uint32_t *word, uint32_t seen, uint64_t span)
{
    sleep_unlocked(word, FUTEX_WAIT, seen, span);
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
