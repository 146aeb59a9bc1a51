#include "sdp_core/base/control.h"

#include <linux/futex.h>
#include <pthread.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/fd_gate.h"

#define YIELD_TIME (2 * MILLISECOND)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local unsigned depth;
static _Thread_local unsigned gate_entries; /* that this thread can undo only without the lock */
/* A bare futex, as pthread_cond_wait is a cancellation point. */
static _Atomic uint32_t announcements;
static unsigned waiters;
/* Threads that wait for the mutex, and how often one has got it while the service thread stood aside. */
static atomic_uint contenders;
static _Atomic uint32_t admissions;
static bool is_yielding;

static void end_contending(void)
{
    for (unsigned count = contenders; count && !atomic_compare_exchange_weak(&contenders, &count, count - 1);)
        continue;
    if (is_yielding) {
        is_yielding = false;
        admissions++;
        SYS(futex, &admissions, FUTEX_WAKE_PRIVATE, 1);
    }
}

static void leave_gate(void)
{
    gate_entries += !fd_gate_leave_now();
}

void control_lock(void)
{
    deferral_enter();
    if (!depth && pthread_mutex_trylock(&mutex)) {
        deferral_step_out();
        fd_gate_enter(); /* the service thread may hold the lock while it waits for that */
        contenders++;
        deferral_enter_and_lock(&mutex);
        end_contending();
        leave_gate();
    }
    depth++;
}

void control_lock_for_service(void)
{
    deferral_enter();
    pthread_mutex_lock(&mutex);
    depth++;
}

void control_unlock(void)
{
    if (!--depth)
        pthread_mutex_unlock(&mutex);
    for (; !depth && gate_entries; gate_entries--)
        fd_gate_leave();
    deferral_leave();
}

/* A bare unlock would not do: we would have the mutex again before the waiter has woken. */
void control_yield(void)
{
    if (!contenders)
        return;
    uint32_t seen = admissions;
    struct timespec timeout = clock_timespec(YIELD_TIME);
    is_yielding = true;
    pthread_mutex_unlock(&mutex);
    SYS(futex, &admissions, FUTEX_WAIT_PRIVATE, seen, &timeout);
    pthread_mutex_lock(&mutex);
    if (is_yielding) /* it is in a signal handler, or has jumped out of one */
        contenders = 0;
    gate_entries = 0;
    is_yielding = false;
}

static void sleep_unlocked(_Atomic uint32_t *word, int operation, uint32_t seen, uint64_t span)
{
    struct timespec timeout = clock_timespec(span);
    fd_gate_enter();
    pthread_mutex_unlock(&mutex);
    SYS(futex, word, operation, seen, &timeout);
    contenders++;
    pthread_mutex_lock(&mutex);
    end_contending();
    leave_gate();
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
    contenders = 0;
    is_yielding = false;
}
