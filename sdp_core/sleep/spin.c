/* What a wait tries before it sleeps, and whether that has been paying. */
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/lock.h"
#include "sdp_core/sleep/spin_budget.h"
#include "sdp_core/sleep/wait.h"

#define BUSY_POLL_TIME (4 * MICROSECOND)
/* A yield that takes longer went to some other process, or to work beside which a doorbell costs nothing. */
#define YIELD_TIME (25 * MICROSECOND)
enum { SPINS_A_CLOCK_READ = 16 };
/* A lost yield can cost a whole time slice. */
enum { HIGHEST_PENALTY = 1023, HIGHEST_YIELD_PENALTY = 32767 };

/* Each try in vain doubles the number of waits that go without one; a try that pays halves it. So a thread whose peer
 * shares its core, or is short of one, soon all but stops spinning. */
struct backoff {
    unsigned waits_to_skip, penalty;
};

static _Thread_local struct backoff backoffs[WAIT_STRATEGY_COUNT];
static _Thread_local bool has_just_succeeded, has_rung_doorbell;

static bool is_due(enum wait_strategy strategy)
{
    struct backoff *backoff = &backoffs[strategy];
    if (!backoff->waits_to_skip)
        return true;
    backoff->waits_to_skip--;
    return false;
}

static bool give_up(struct wait *wait, unsigned factor)
{
    struct backoff *backoff = &backoffs[wait->strategy];
    unsigned highest = wait->strategy == WAIT_YIELD ? HIGHEST_YIELD_PENALTY : HIGHEST_PENALTY;
    backoff->penalty = (unsigned)least((backoff->penalty + 1) * factor - 1, highest);
    backoff->waits_to_skip = backoff->penalty / 2;
    wait->strategy = WAIT_SLEEP;
    return false;
}

static enum wait_strategy choose(const struct wait *wait)
{
    if (!spin_budget())
        return WAIT_SLEEP;
    if (!wait->span) {
        enum wait_strategy busy_poll = has_just_succeeded ? WAIT_FIRST_BUSY_POLL : WAIT_BUSY_POLL;
        has_just_succeeded = false;
        return is_due(busy_poll) ? busy_poll : WAIT_SLEEP;
    }
    enum wait_strategy spin = has_rung_doorbell ? WAIT_SPIN_AFTER_DOORBELL : WAIT_SPIN;
    has_rung_doorbell = false;
    if (is_due(spin))
        return spin;
    return is_due(WAIT_YIELD) ? WAIT_YIELD : WAIT_SLEEP;
}

bool wait_skips_spin(struct wait *wait)
{
    if (wait->strategy == WAIT_UNDECIDED)
        wait->strategy = choose(wait);
    return wait->strategy == WAIT_SLEEP;
}

/* A peer on this core answers sooner so than by way of a doorbell. */
static bool yield_once(struct wait *wait)
{
    if (wait->spins++)
        return give_up(wait, 2);
    uint64_t before = clock_now();
    SYS(sched_yield);
    if (clock_now() - before > YIELD_TIME)
        give_up(wait, 16);
    return true;
}

static bool has_time(struct wait *wait)
{
    uint64_t now = clock_now();
    bool is_busy_poll = wait->strategy == WAIT_FIRST_BUSY_POLL || wait->strategy == WAIT_BUSY_POLL;
    if (!wait->spin_until)
        wait->spin_until = now + least(spin_budget(), is_busy_poll ? BUSY_POLL_TIME : NEVER);
    if (now >= wait->spin_until)
        return give_up(wait, 2);
    return is_busy_poll || now < wait_deadline(wait, now);
}

bool wait_spin(struct wait *wait, unsigned relax)
{
    if (wait_skips_spin(wait) || deferral.deferred) {
        wait->strategy = WAIT_SLEEP;
        return false;
    }
    if (wait->strategy == WAIT_YIELD)
        return yield_once(wait);
    unsigned before = wait->spins;
    wait->spins += relax;
    if (before / SPINS_A_CLOCK_READ != wait->spins / SPINS_A_CLOCK_READ && !has_time(wait)) {
        wait->strategy = WAIT_SLEEP;
        return false;
    }
    while (relax--)
        cpu_relax();
    return true;
}

void wait_note_doorbell(void)
{
    has_rung_doorbell = true;
}

void wait_succeeded(struct wait *wait)
{
    unsigned *penalty = &backoffs[wait->strategy].penalty;
    /* Beside a busy neighbour most yields still pay, while the rest give the core away: so they earn trust slowly. */
    if (wait->spins && wait->strategy == WAIT_YIELD)
        *penalty -= (*penalty + 63) / 64;
    else if (wait->spins)
        *penalty /= 2;
    has_just_succeeded = true;
    wait->spins = 0;
    wait->spin_until = 0;
    wait->strategy = WAIT_UNDECIDED;
}
