/* What a wait tries before it sleeps, and whether that has been paying. */
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/lock.h"
#include "sdp_core/sleep/spin_budget.h"
#include "sdp_core/sleep/wait.h"

#define GLANCE_TIME (4 * MICROSECOND)
/* A yield that takes longer went to some other process, or to work beside which a doorbell costs nothing. */
#define YIELD_TIME (25 * MICROSECOND)
enum { SPINS_A_CLOCK_READ = 16 };
/* A lost yield can cost a whole time slice. */
enum { HIGHEST_PENALTY = 1023, HIGHEST_YIELD_PENALTY = 32767 };

/* Each try in vain doubles the number of waits that go without one; a try that pays halves it. So a thread whose peer
 * shares its core, or is short of one, soon all but stops spinning. */
struct habit {
    unsigned waits_to_skip, penalty;
};

static _Thread_local struct habit habits[TACTIC_COUNT];
static _Thread_local bool has_just_succeeded, has_rung_doorbell;

static bool is_due(enum tactic tactic)
{
    struct habit *habit = &habits[tactic];
    if (!habit->waits_to_skip)
        return true;
    habit->waits_to_skip--;
    return false;
}

static bool give_up(struct wait *wait, unsigned factor)
{
    struct habit *habit = &habits[wait->tactic];
    unsigned highest = wait->tactic == TACTIC_YIELD ? HIGHEST_YIELD_PENALTY : HIGHEST_PENALTY;
    habit->penalty = (unsigned)least((habit->penalty + 1) * factor - 1, highest);
    habit->waits_to_skip = habit->penalty / 2;
    wait->tactic = TACTIC_SLEEP;
    return false;
}

static enum tactic choose(const struct wait *wait)
{
    if (!spin_budget())
        return TACTIC_SLEEP;
    if (!wait->span) {
        enum tactic glance = has_just_succeeded ? TACTIC_FIRST_GLANCE : TACTIC_GLANCE;
        has_just_succeeded = false;
        return is_due(glance) ? glance : TACTIC_SLEEP;
    }
    enum tactic spin = has_rung_doorbell ? TACTIC_SPIN_AFTER_DOORBELL : TACTIC_SPIN;
    has_rung_doorbell = false;
    if (is_due(spin))
        return spin;
    return is_due(TACTIC_YIELD) ? TACTIC_YIELD : TACTIC_SLEEP;
}

bool wait_skips_spin(struct wait *wait)
{
    if (wait->tactic == TACTIC_UNDECIDED)
        wait->tactic = choose(wait);
    return wait->tactic == TACTIC_SLEEP;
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
    bool glances = wait->tactic == TACTIC_FIRST_GLANCE || wait->tactic == TACTIC_GLANCE;
    if (!wait->spin_until)
        wait->spin_until = now + least(spin_budget(), glances ? GLANCE_TIME : NEVER);
    if (now >= wait->spin_until)
        return give_up(wait, 2);
    return glances || now < wait_deadline(wait, now);
}

bool wait_spin(struct wait *wait, unsigned relax)
{
    if (wait_skips_spin(wait) || guard.deferred) {
        wait->tactic = TACTIC_SLEEP;
        return false;
    }
    if (wait->tactic == TACTIC_YIELD)
        return yield_once(wait);
    unsigned before = wait->spins;
    wait->spins += relax;
    if (before / SPINS_A_CLOCK_READ != wait->spins / SPINS_A_CLOCK_READ && !has_time(wait)) {
        wait->tactic = TACTIC_SLEEP;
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
    unsigned *penalty = &habits[wait->tactic].penalty;
    /* Beside a busy neighbour most yields still pay, while the rest give the core away: so they earn trust slowly. */
    if (wait->spins && wait->tactic == TACTIC_YIELD)
        *penalty -= (*penalty + 63) / 64;
    else if (wait->spins)
        *penalty /= 2;
    has_just_succeeded = true;
    wait->spins = 0;
    wait->spin_until = 0;
    wait->tactic = TACTIC_UNDECIDED;
}
