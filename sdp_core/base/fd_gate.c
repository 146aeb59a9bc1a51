#include "sdp_core/base/fd_gate.h"

#include <linux/futex.h>
#include <stdatomic.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"

enum { WANTED = 1, TAKEN = 2, HELD_FOR_LOADING = 4, THREAD = 8 };
/* How long a thread waits for the service thread to come, and to finish; how long that waits for a thread. */
#define ARRIVAL_TIME (20 * MILLISECOND)
#define WORK_TIME SECOND
#define ABSENCE_TIME (50 * MILLISECOND)

/* A thread that is cancelled inside, or jumps out, stays counted. That only leaves the gate open. */
static _Atomic uint32_t state;
static const int *_Atomic service_bell;
static atomic_bool program_is_absent, is_loading;

static bool sleep_until(uint32_t seen, uint64_t deadline)
{
    uint64_t left = clock_left(deadline, clock_now());
    struct timespec span = clock_timespec(left);
    if (left)
        SYS(futex, &state, FUTEX_WAIT_PRIVATE, seen, &span);
    return left;
}

static void wake_all(void)
{
    SYS(futex, &state, FUTEX_WAKE_PRIVATE, INT32_MAX);
}

void fd_gate_enter(void)
{
    if (UNLIKELY((atomic_fetch_add(&state, THREAD) & ~(uint32_t)HELD_FOR_LOADING) == WANTED)) {
        program_is_absent = false;
        SYS(write, *service_bell, &(uint64_t){1}, sizeof(uint64_t));
        wake_all();
    }
}

bool fd_gate_leave_now(void)
{
    uint32_t seen = state;
    while (seen >= THREAD && !(seen & HELD_FOR_LOADING) && !atomic_compare_exchange_weak(&state, &seen, seen - THREAD))
        continue;
    return !(seen & HELD_FOR_LOADING);
}

void fd_gate_leave(void)
{
    uint64_t since = 0;
    for (uint32_t seen = state; seen >= THREAD;) {
        if (UNLIKELY(seen > THREAD && seen < 2 * THREAD)) {
            since = since ? since : clock_now();
            if (sleep_until(seen, since + (seen & (TAKEN | HELD_FOR_LOADING) ? WORK_TIME : ARRIVAL_TIME))) {
                seen = state;
                continue;
            }
            /* The load may be waiting for this very thread, which must not pay for that at every call. */
            seen = atomic_fetch_and(&state, ~(uint32_t)HELD_FOR_LOADING) & ~(uint32_t)HELD_FOR_LOADING;
            if (seen < THREAD)
                return;
        }
        if (atomic_compare_exchange_weak(&state, &seen, seen - THREAD))
            return;
    }
}

bool fd_gate_take(const int *bell)
{
    service_bell = bell;
    uint32_t seen = state;
    while (!atomic_compare_exchange_weak(&state, &seen, seen >= THREAD ? seen | TAKEN : seen | WANTED))
        continue;
    return seen >= THREAD;
}

void fd_gate_take_anyway(const int *bell)
{
    for (uint64_t deadline = clock_now() + ABSENCE_TIME; !fd_gate_take(bell) && !program_is_absent;)
        if (!sleep_until(WANTED, deadline))
            program_is_absent = true;
}

static void clear(uint32_t bit)
{
    if (state & bit && atomic_fetch_and(&state, ~bit) >= THREAD)
        wake_all();
}

void fd_gate_release(void)
{
    clear(TAKEN);
}

void fd_gate_withdraw(void)
{
    if (!program_is_absent) /* else its return must be noticed */
        clear(WANTED);
}

void fd_gate_begin_loading(void)
{
    is_loading = true;
    state |= HELD_FOR_LOADING;
}

void fd_gate_end_loading(void)
{
    is_loading = false;
    clear(HELD_FOR_LOADING);
}

bool fd_gate_is_loading(void)
{
    return is_loading;
}

void fd_gate_forked(void)
{
    state = 0;
    program_is_absent = is_loading = false;
}
