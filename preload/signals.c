/* The program's signal handlers run through ours, which holds a signal back while its thread is inside the library. */
#include <signal.h>

#include "preload/fatal_signals.h"
#include "preload/libc/real.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/signal_order.h"
#include "sdp_core/process/fatal.h"
#include "sdp_core/process/process.h"

typedef void handler_function(int, siginfo_t *, void *);

/* SA_RESETHAND is ours to apply, or a signal that is held back would find its handler gone. */
#define OUR_FLAGS (SA_SIGINFO | (int)SA_RESETHAND)

static struct {
    handler_function *_Atomic function;
    atomic_int flags;
} handlers[NSIG];

static bool is_signal(int number)
{
    return number > 0 && number < NSIG;
}

static void relay(int number, siginfo_t *info, void *context)
{
    if (!signal_is_fault(number) && deferral_hold_signal(number, info, context))
        return;
    signal_order_restore(number, info);
    handler_function *function = handlers[number].function;
    if (handlers[number].flags & (int)SA_RESETHAND) {
        real_sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        fatal_signal_catch(number);
    }
    /* If this is abort's signal, it goes on to kill the process past any handler of ours. */
    bool may_abort = number == SIGABRT && info->si_code == SI_TKILL;
    const void *outer = deferral.handler_frame;
    deferral.handler_frame = __builtin_frame_address(0);
    function(number, info, context); /* a handler of one argument ignores the others */
    deferral.handler_frame = outer;
    if (may_abort && fatal_needs_return())
        fatal_return_all();
}

/* A fault cannot be held back, so its handler is relayed only if the default action can follow it unseen. */
static bool needs_relay(int number, const struct sigaction *action)
{
    if (!action || action->sa_handler == SIG_DFL || action->sa_handler == SIG_IGN || action->sa_sigaction == relay)
        return false;
    return !signal_is_fault(number) || number == SIGABRT || action->sa_flags & (int)SA_RESETHAND;
}

WRAPPER int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    if (!is_signal(number))
        return real_sigaction(number, action, old);
    handler_function *old_function = handlers[number].function;
    int old_flags = handlers[number].flags;
    bool sets_default = action && action->sa_handler == SIG_DFL;
    struct sigaction relayed;
    if (needs_relay(number, action) && !is_vfork_child()) {
        relayed = *action;
        relayed.sa_sigaction = relay;
        relayed.sa_flags = (action->sa_flags & ~OUR_FLAGS) | SA_SIGINFO;
        handlers[number].flags = action->sa_flags & OUR_FLAGS;
        handlers[number].function = action->sa_sigaction;
        action = &relayed;
    }
    if (real_sigaction(number, action, old))
        return -1;
    if (old && old->sa_sigaction == relay) {
        old->sa_sigaction = old_function;
        old->sa_flags = (old->sa_flags & ~OUR_FLAGS) | old_flags;
    } else if (old) {
        fatal_signal_hide(number, old);
    }
    if (sets_default)
        fatal_signal_catch(number);
    return 0;
}
ALSO_WRAPS(__sigaction, sigaction);

/* The older calls differ in their flags, so libc sets each handler, and we then step in front of it. */
static sighandler_t set_by(sighandler_t (*call)(int, sighandler_t), int number, sighandler_t handler)
{
    struct sigaction before, after;
    if (!is_signal(number) || sigaction(number, NULL, &before))
        return call(number, handler);
    struct sigaction old = {.sa_handler = call(number, handler)};
    if (old.sa_handler == SIG_ERR)
        return SIG_ERR;
    if (handler == SIG_DFL)
        fatal_signal_catch(number);
    else if (handler != SIG_HOLD && !real_sigaction(number, NULL, &after) && needs_relay(number, &after))
        sigaction(number, &after, NULL);
    fatal_signal_hide(number, &old);
    return old.sa_sigaction == relay ? before.sa_handler : old.sa_handler;
}

WRAPPER sighandler_t signal(int number, sighandler_t handler)
{
    return set_by(REAL(signal), number, handler);
}
ALSO_WRAPS(bsd_signal, signal);
ALSO_WRAPS(ssignal, signal);

WRAPPER sighandler_t sysv_signal(int number, sighandler_t handler)
{
    return set_by(REAL(sysv_signal), number, handler);
}
ALSO_WRAPS(__sysv_signal, sysv_signal);

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
WRAPPER sighandler_t sigset(int number, sighandler_t handler)
{
    return set_by(REAL(sigset), number, handler);
}
