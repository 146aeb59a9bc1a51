/* Whether a wait spins before it sleeps. A spin pays if it ends within the price of a sleep. Each one that does not
 * doubles the number of waits that go without, and each one that does halves it. So a thread whose answers are slow, or
 * whose peer shares its core, soon all but stops spinning. */
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/lock.h"
#include "sdp_core/sleep/spin_budget.h"
#include "sdp_core/sleep/wait.h"

/* The CPU that a sleep and its wake-up take from both ends, with the caches that they leave cold. */
#define PRICE_OF_A_SLEEP (25 * MICROSECOND)
#define SLOWEST_WAKE_UP (100 * MICROSECOND)
#define BUSY_POLL_TIME (4 * MICROSECOND)
enum { SPINS_A_CLOCK_READ = 16, HIGHEST_PENALTY = 1023 };

static _Thread_local struct backoff {
    uint64_t next_try; /* as a count of waits */
    unsigned penalty;
} backoffs[WAIT_SLEEP];
static _Thread_local uint64_t waits;
static _Thread_local bool has_just_succeeded, has_woken_peer;

static enum wait_strategy choose(const struct wait *wait)
{
    enum wait_strategy strategy = has_woken_peer ? WAIT_SPIN_FOR_WOKEN_PEER : WAIT_SPIN;
    bool may_reply_next = has_just_succeeded;
    has_just_succeeded = false;
    if (wait->span)
        has_woken_peer = false;
    else if (may_reply_next) /* many a program polls once more before it does */
        return WAIT_SLEEP;
    else
        strategy = WAIT_BUSY_POLL;
    return waits++ >= backoffs[strategy].next_try && spin_budget_allows() ? strategy : WAIT_SLEEP;
}

bool wait_skips_spin(struct wait *wait)
{
    if (wait->strategy == WAIT_UNDECIDED)
        wait->strategy = choose(wait);
    return wait->strategy == WAIT_SLEEP;
}

static void back_off(struct backoff *backoff)
{
    backoff->penalty = (unsigned)least(2 * backoff->penalty + 1, HIGHEST_PENALTY);
    backoff->next_try = waits + backoff->penalty / 2;
}

static void forgive(struct backoff *backoff)
{
    backoff->penalty /= 2;
    backoff->next_try = least(backoff->next_try, waits + backoff->penalty / 2);
}

/* How long a spin pays. A woken peer answers no sooner than a sleep would end, so a spin for it saves no CPU. */
static uint64_t worth(enum wait_strategy strategy)
{
    if (strategy == WAIT_SPIN_FOR_WOKEN_PEER)
        return spin_budget_or(0);
    return least(spin_budget_or(PRICE_OF_A_SLEEP), strategy == WAIT_BUSY_POLL ? BUSY_POLL_TIME : NEVER);
}

/* That spin goes on regardless: else two ends that have once fallen asleep would never be awake together again. */
static uint64_t longest(enum wait_strategy strategy)
{
    return strategy == WAIT_SPIN_FOR_WOKEN_PEER ? spin_budget_or(SLOWEST_WAKE_UP) : worth(strategy);
}

static bool has_time(struct wait *wait)
{
    uint64_t now = clock_now();
    if (!wait->spin_began)
        wait->spin_began = now;
    if (!wait->spin_is_late && now - wait->spin_began >= worth(wait->strategy)) {
        wait->spin_is_late = true;
        back_off(&backoffs[wait->strategy]);
    }
    return now - wait->spin_began < longest(wait->strategy) && (!wait->span || now < wait_deadline(wait, now));
}

bool wait_spin(struct wait *wait, unsigned relax)
{
    unsigned spins = wait->spins + relax;
    if (wait_skips_spin(wait) || deferral.deferred ||
        (wait->spins / SPINS_A_CLOCK_READ != spins / SPINS_A_CLOCK_READ && !has_time(wait))) {
        wait->strategy = WAIT_SLEEP;
        return false;
    }
    wait->spins = spins;
    while (relax--)
        cpu_relax();
    return true;
}

void wait_note_woken_peer(void)
{
    has_woken_peer = true;
}

void wait_succeeded(struct wait *wait)
{
    if (wait->spins && wait->strategy != WAIT_SLEEP && !wait->spin_is_late) {
        forgive(&backoffs[wait->strategy]);
        /* A peer that answers quickly while it is awake is worth waiting for when it has dozed off. */
        if (wait->strategy != WAIT_SPIN_FOR_WOKEN_PEER)
            forgive(&backoffs[WAIT_SPIN_FOR_WOKEN_PEER]);
    }
    has_just_succeeded = true;
    wait->spins = 0;
    wait->spin_began = 0;
    wait->spin_is_late = false;
    wait->strategy = WAIT_UNDECIDED;
}
