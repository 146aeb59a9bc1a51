#include "sdp_core/process/fatal.h"

#include <linux/futex.h>

#include "sdp_core/base/control.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/return.h"

#define FATAL_RETURN_TIME (2 * SECOND)
/* After the returns' deadline, for the thread that took the signal to die of it in its own context. */
#define RAISE_TIME (200 * MILLISECOND)

static void begin_returns(struct work_item *work);
static void check_returns(struct timer *timer);

static void (*update_handlers)(void);
static bool wants_handlers;
static _Atomic long owner; /* the process that opened such a channel; a vfork child shares this memory */
static atomic_int fatal_signal;
static _Atomic uint32_t requests, answers;
static struct work_item work = {.run = begin_returns};

/* The service thread's. */
static struct timer timer = {.due = check_returns};
static uint32_t serving;
static uint64_t deadline;

static void keep_handlers_current(void)
{
    if (wants_handlers && update_handlers)
        update_handlers();
}

void fatal_register(void (*callback)(void))
{
    control_lock();
    update_handlers = callback;
    keep_handlers_current();
    control_unlock();
}

void fatal_channel_opened(void)
{
    if (owner)
        return;
    owner = SYS(getpid);
    wants_handlers = true;
    keep_handlers_current();
}

void fatal_forked(void)
{
    owner = 0;
    fatal_signal = 0;
    keep_handlers_current();
}

static bool all_have_returned(void)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        if (!connection_is_on_tcp(c))
            return false;
    return true;
}

static void check_returns(struct timer *unused)
{
    (void)unused;
    uint64_t now = clock_now();
    if (now < deadline && !all_have_returned()) {
        timer_set(&timer, now + MILLISECOND);
        return;
    }
    answers = serving;
    SYS(futex, &answers, FUTEX_WAKE_PRIVATE, INT32_MAX);
    if (fatal_signal && now < deadline + RAISE_TIME) {
        timer_set(&timer, deadline + RAISE_TIME);
    } else if (fatal_signal) { /* its thread is still inside the library */
        fatal_raise(fatal_signal, &(siginfo_t){.si_signo = fatal_signal});
        SYS(rt_sigprocmask, SIG_UNBLOCK, &(uint64_t){signal_bit(fatal_signal)}, NULL, sizeof(uint64_t));
    }
}

static void begin_returns(struct work_item *unused)
{
    (void)unused;
    serving = requests;
    if (!timer.at)
        deadline = clock_now() + FATAL_RETURN_TIME;
    if (fatal_signal) {
        move_halt(REASON_CLOSED);
        list_for_each (c, LIST_FIRST(&connections), link.le_next)
            c->closing = true;
    }
    return_begin_all(REASON_CLOSED);
    check_returns(&timer);
}

bool fatal_needs_return(void)
{
    return owner && service_running() && !service_is_this_thread() && owner == SYS(getpid);
}

void fatal_begin(int number)
{
    if (atomic_compare_exchange_strong(&fatal_signal, &(int){0}, number))
        work_schedule(&work);
}

void fatal_return_all(void)
{
    uint32_t request = ++requests;
    uint64_t until = clock_now() + FATAL_RETURN_TIME, left;
    work_schedule(&work);
    for (uint32_t seen; (int32_t)((seen = answers) - request) < 0 && (left = clock_left(until, clock_now()));) {
        struct timespec span = clock_timespec(left);
        SYS(futex, &answers, FUTEX_WAIT_PRIVATE, seen, &span);
    }
}

void fatal_defer_to_others(int number)
{
    if (!fatal_signal || fatal_signal == number || owner != SYS(getpid))
        return;
    struct timespec left = clock_timespec(FATAL_RETURN_TIME + SECOND);
    while (SYS(nanosleep, &left, &left) == -EINTR)
        continue;
}

void fatal_raise(int number, const siginfo_t *info)
{
    long process = SYS(getpid);
    SYS(rt_sigaction, number, &(struct kernel_sigaction){0}, NULL, sizeof(uint64_t));
    if (SYS(rt_tgsigqueueinfo, process, SYS(gettid), number, info) < 0) /* RLIMIT_SIGPENDING does not hold for kill */
        SYS(kill, process, number);
}
