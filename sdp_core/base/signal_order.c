#include "sdp_core/base/signal_order.h"

#include "sdp_core/base/deferral.h"

enum {
    FIRST_QUEUED = 32, /* the kernel merges the signals below it */
    CAPACITY = 8,      /* beyond that a signal only loses its place */
    /* In si_errno of a signal that was put back: it stands for a kept one. */
    STAND_IN = 0x73647021,
};

/* As much of a siginfo_t as the kernel carries. */
struct __attribute__((may_alias)) details {
    int number, error;
    long rest[5];
};

/* Oldest first. Changed with all signals blocked. */
static _Thread_local struct details kept[CAPACITY];
static _Thread_local volatile unsigned count;

static uint64_t block_all(void)
{
    uint64_t all = UINT64_MAX, before = 0;
    SYS(rt_sigprocmask, SIG_BLOCK, &all, &before, sizeof all);
    return before;
}

static uint64_t pending_signals(void)
{
    uint64_t pending = 0;
    SYS(rt_sigpending, &pending, sizeof pending);
    return pending;
}

/* Removes the oldest of that number. False if there is none. */
static bool take_oldest(int number, struct details *oldest)
{
    bool found = false;
    for (unsigned i = 0; i < count; i++) {
        if (found)
            kept[i - 1] = kept[i];
        else if ((found = kept[i].number == number))
            *oldest = kept[i];
    }
    count -= found;
    return found;
}

/* Stand-ins vanish if the program ignores the signal, or takes it by sigwait. */
static void drop_if_not_pending(int number)
{
    uint64_t pending = pending_signals();
    for (struct details dropped; !(pending & signal_bit(number)) && take_oldest(number, &dropped);)
        continue;
}

void signal_order_put_back(int number, const siginfo_t *info)
{
    siginfo_t again = *info;
    block_all();
    bool is_new = number >= FIRST_QUEUED && info->si_errno != STAND_IN;
    if (is_new && count)
        drop_if_not_pending(number);
    bool keeps = is_new && count < CAPACITY;
    if (keeps)
        again.si_errno = STAND_IN;
    if (!SYS(rt_tgsigqueueinfo, SYS(getpid), SYS(gettid), number, &again) && keeps)
        kept[count++] = *(const struct details *)info;
}

void signal_order_restore(int number, siginfo_t *info)
{
    if (number < FIRST_QUEUED || (!count && info->si_errno != STAND_IN))
        return;
    uint64_t before = block_all();
    struct details arrived = *(struct details *)info;
    if (arrived.error == STAND_IN)
        info->si_errno = 0;
    else
        drop_if_not_pending(number);
    if (take_oldest(number, (struct details *)info) && arrived.error != STAND_IN)
        kept[count++] = arrived;
    SYS(rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof before);
}

const sigset_t *signal_order_sleep_mask(const sigset_t *mask)
{
    if (!mask || !count)
        return mask;
    uint64_t before = block_all(), let_in = 0;
    for (unsigned i = 0; i < count; i++)
        let_in |= signal_bit(kept[i].number);
    let_in &= pending_signals() & ~*(const unsigned long *)mask;
    if (let_in) {
        deferral.deferred |= let_in;
        deferral.sleep_for.tv_sec = deferral.sleep_for.tv_nsec = 0;
    }
    SYS(rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof before);
    return let_in ? NULL : mask;
}

void signal_order_forked(void)
{
    count = 0;
}
