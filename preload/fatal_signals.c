#include "preload/fatal_signals.h"

#include <stdlib.h>
#include <ucontext.h>

#include "preload/libc/real.h"
#include "preload/libc/tail_call.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/process/fatal.h"
#include "sdp_core/process/process.h"

static atomic_bool catching, released;
static atomic_int programs_flags[NSIG];

int real_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    return REAL(sigaction)(number, action, old);
}

bool signal_is_fault(int number)
{
    return number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL || number == SIGTRAP ||
           number == SIGSYS || number == SIGABRT;
}

static bool kills_by_default(int number)
{
    switch (number) {
    case SIGKILL: /* cannot be caught */
    case SIGSTOP:
    case SIGTSTP:
    case SIGTTIN:
    case SIGTTOU:
    case SIGCONT:
    case SIGCHLD:
    case SIGURG:
    case SIGWINCH:
        return false;
    default:
        return number <= SIGSYS || number >= SIGRTMIN; /* libc keeps those in between */
    }
}

/* It dies as the handler returns, before any further instruction, so a core dump shows where the signal came. */
static void return_and_die(int number, siginfo_t *info, void *context)
{
    uint64_t all = UINT64_MAX;
    SYS(rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof all);
    if (fatal_needs_return()) {
        fatal_begin(number);
        bool can_wait = !signal_is_fault(number) || (info->si_code <= 0 && info->si_pid != SYS(getpid));
        if (can_wait && deferral_hold_signal(number, info, context))
            return;
        fatal_defer_to_others(number);
        fatal_return_all();
    }
    fatal_raise(number, info);
    *(unsigned long *)&((ucontext_t *)context)->uc_sigmask = ~signal_bit(number);
}

/* Another thread may have set an action since `expected` was read. That one is then put back. */
static void replace(int number, struct sigaction expected, struct sigaction wanted)
{
    struct sigaction found;
    while (!real_sigaction(number, &wanted, &found) && found.sa_handler != expected.sa_handler) {
        expected = wanted;
        wanted = found;
    }
}

void fatal_signal_catch(int number)
{
    struct sigaction action;
    if (!catching || !kills_by_default(number) || is_vfork_child() || real_sigaction(number, NULL, &action) ||
        action.sa_handler != SIG_DFL)
        return;
    programs_flags[number] = action.sa_flags;
    replace(number, action,
            (struct sigaction){.sa_sigaction = return_and_die,
                               .sa_mask = action.sa_mask,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART});
}

void fatal_signal_hide(int number, struct sigaction *action)
{
    if (action->sa_sigaction != return_and_die)
        return;
    action->sa_handler = SIG_DFL;
    action->sa_flags = programs_flags[number];
    if (!action->sa_flags)
        action->sa_restorer = NULL;
}

static void restore_defaults(void)
{
    if (!atomic_exchange(&catching, false))
        return;
    for (int number = 1; number < NSIG; number++) {
        struct sigaction ours, programs;
        if (!kills_by_default(number) || real_sigaction(number, NULL, &ours) || ours.sa_sigaction != return_and_die)
            continue;
        programs = ours;
        fatal_signal_hide(number, &programs);
        replace(number, ours, programs);
    }
}

void fatal_signals_release(void)
{
    released = true;
    restore_defaults();
}

/* Process 1 of a namespace ignores a signal that has no handler. */
static void update_handlers(void)
{
    if (released || SYS(getpid) == 1) {
        restore_defaults();
    } else if (!atomic_exchange(&catching, true)) {
        for (int number = 1; number < NSIG; number++)
            fatal_signal_catch(number);
    }
}

__attribute__((constructor)) static void at_load(void)
{
    fatal_register(update_handlers);
}

/* If SIGABRT is ignored, abort sets the default action by a name that we cannot wrap, and no handler runs. */
TAIL_CALL_WRAPPER(abort, choose_abort);
void *choose_abort(void *arguments[3], const void *caller)
{
    (void)arguments, (void)caller;
    struct sigaction action;
    if (fatal_needs_return() && !real_sigaction(SIGABRT, NULL, &action) && action.sa_handler == SIG_IGN)
        fatal_return_all();
    return REAL(abort);
}
