/* The program's signal handlers run through ours, which holds a signal back while its thread is inside the library. */
#include <signal.h>

#include "preload/real.h"
#include "sdp_core/base/guard.h"
#include "sdp_core/process.h"

typedef void handler_function(int, siginfo_t *, void *);

/* SA_RESETHAND is ours to apply, or a signal that is held back would find its handler gone. */
#define OUR_FLAGS (SA_SIGINFO | (int)SA_RESETHAND)

static struct {
    handler_function *_Atomic function;
    atomic_int flags;
} handlers[NSIG];

static void relay(int number, siginfo_t *info, void *context)
{
    if (guard_defer(number, info, context))
        return;
    handler_function *function = handlers[number].function;
    if (handlers[number].flags & (int)SA_RESETHAND)
        REAL(sigaction)(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    const void *outer = guard.handler_frame;
    guard.handler_frame = __builtin_frame_address(0);
    function(number, info, context); /* a handler of one argument ignores the others */
    guard.handler_frame = outer;
}

/* A fault cannot be held back. */
static bool can_wait(int number)
{
    return number > 0 && number < NSIG && number != SIGSEGV && number != SIGBUS && number != SIGFPE &&
           number != SIGILL && number != SIGTRAP && number != SIGSYS && number != SIGABRT;
}

static bool is_programs_handler(const struct sigaction *action)
{
    return action && action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN && action->sa_sigaction != relay;
}

WRAPPER int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    if (!can_wait(number))
        return REAL(sigaction)(number, action, old);
    handler_function *old_function = handlers[number].function;
    int old_flags = handlers[number].flags;
    struct sigaction relayed;
    if (is_programs_handler(action) && !process_is_vfork_child()) {
        relayed = *action;
        relayed.sa_sigaction = relay;
        relayed.sa_flags = (action->sa_flags & ~OUR_FLAGS) | SA_SIGINFO;
        handlers[number].flags = action->sa_flags & OUR_FLAGS;
        handlers[number].function = action->sa_sigaction;
        action = &relayed;
    }
    int result = REAL(sigaction)(number, action, old);
    if (!result && old && old->sa_sigaction == relay) {
        old->sa_sigaction = old_function;
        old->sa_flags = (old->sa_flags & ~OUR_FLAGS) | old_flags;
    }
    return result;
}
ALSO_WRAPS(__sigaction, sigaction);

/* The older calls differ in their flags, so libc sets each handler, and we then step in front of it. */
static sighandler_t set_by(sighandler_t (*call)(int, sighandler_t), int number, sighandler_t handler)
{
    struct sigaction before, after;
    if (!can_wait(number) || sigaction(number, NULL, &before))
        return call(number, handler);
    struct sigaction old = {.sa_handler = call(number, handler)};
    if (old.sa_handler != SIG_ERR && !REAL(sigaction)(number, NULL, &after) && is_programs_handler(&after))
        sigaction(number, &after, NULL);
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
