#include "sdp_core/base/deferral.h"

#include <ucontext.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/signal_order.h"

#define LOCK_SLICE (2 * MILLISECOND)

_Thread_local struct signal_deferral deferral;

static bool passes_in_fork(const siginfo_t *info)
{
    return deferral.depth == deferral.fork_depth && info->si_code == SI_TKILL && info->si_pid == SYS(getpid);
}

bool deferral_hold_signal(int number, siginfo_t *info, void *context)
{
    if (!deferral.depth || passes_in_fork(info))
        return false;
    uint64_t bit = signal_bit(number);
    /* Not by sigaddset: its first call would run the loader, which needs more stack than a handler may have. */
    unsigned long *mask_after_return = (unsigned long *)&((ucontext_t *)context)->uc_sigmask;
    if (!(*mask_after_return & bit)) {
        *mask_after_return |= bit;
        __atomic_fetch_or(&deferral.blocked, bit, __ATOMIC_RELAXED);
    }
    signal_order_put_back(number, info);
    __atomic_fetch_or(&deferral.deferred, bit, __ATOMIC_RELAXED);
    deferral.sleep_for.tv_sec = 0;
    deferral.sleep_for.tv_nsec = 0;
    return true;
}

void deferral_deliver(void)
{
    uint64_t blocked = __atomic_exchange_n(&deferral.blocked, 0, __ATOMIC_RELAXED);
    deferral.deferred = 0;
    SYS(rt_sigprocmask, SIG_UNBLOCK, &blocked, NULL, sizeof blocked);
}

static void admit_unless_at_work(void)
{
    if (deferral.deferred && deferral.depth == deferral.fork_depth)
        deferral_deliver();
}

void deferral_enter_and_lock(pthread_mutex_t *mutex)
{
    deferral_enter();
    for (int busy = pthread_mutex_trylock(mutex); busy;) {
        struct timespec now;
        clock_reader(CLOCK_REALTIME, &now);
        struct timespec until = clock_timespec((uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec + LOCK_SLICE);
        if ((busy = pthread_mutex_timedlock(mutex, &until))) {
            deferral_step_out();
            admit_unless_at_work();
            deferral_enter();
        }
    }
}

void deferral_begin_fork(void)
{
    deferral.fork_depth++;
    atomic_signal_fence(memory_order_seq_cst);
    admit_unless_at_work();
}

void deferral_end_fork(void)
{
    deferral.fork_depth--;
    atomic_signal_fence(memory_order_seq_cst);
}

bool deferral_restarts(void)
{
    for (uint64_t left = deferral.deferred; left; left &= left - 1) {
        struct kernel_sigaction action = {0};
        SYS(rt_sigaction, __builtin_ctzll(left) + 1, NULL, &action, sizeof action.mask);
        if (!(action.flags & SA_RESTART))
            return false;
    }
    return true;
}

bool deferral_in_handler(void)
{
    /* A handler that left by longjmp never cleared its mark, but then the stack has unwound past it. */
    if ((uintptr_t)deferral.handler_frame < (uintptr_t)__builtin_frame_address(0))
        deferral.handler_frame = NULL;
    return deferral.handler_frame;
}
