/* One call's waiting: its deadline, its spin and its sleeps. All with signals deferred. */
#ifndef SDP_SLEEP_WAIT_H
#define SDP_SLEEP_WAIT_H

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "sdp_core/base/clock.h"

struct cleanup {
    void (*run)(void *argument);
    void *argument;
};

/* What a wait does before it asks the kernel. A busy poll is a short spin in a call with a timeout of 0, for programs
 * that poll. The first after a success is judged apart: many a program polls once more before it sends its reply. */
enum wait_strategy {
    WAIT_UNDECIDED,
    WAIT_SPIN,
    WAIT_SPIN_AFTER_DOORBELL,
    WAIT_FIRST_BUSY_POLL,
    WAIT_BUSY_POLL,
    WAIT_YIELD,
    WAIT_SLEEP,
    WAIT_STRATEGY_COUNT
};

struct wait {
    uint64_t span;        /* 0 to NEVER */
    const sigset_t *mask; /* as for ppoll */
    /* The first runs when a sleep ends; the second after it, if the thread was cancelled there. */
    struct cleanup asleep, held;

    uint64_t deadline; /* 0 until the clock is first read */
    uint64_t spin_until;
    unsigned spins;
    enum wait_strategy strategy;
};

/* No sleep lasts beyond this time, as the callers then have work that needs no service thread; or NEVER. */
extern _Atomic uint64_t wait_wakes_by;

uint64_t wait_deadline(struct wait *wait, uint64_t now);

/* 0 while the call may go on waiting; else -EINTR or -ETIMEDOUT. */
long wait_verdict(struct wait *wait);

/* Whether this wait goes without a spin, as spinning has not been paying. */
bool wait_skips_spin(struct wait *wait);

/* Pauses `relax` times, and says whether to look again rather than sleep. */
bool wait_spin(struct wait *wait, unsigned relax);

/* This thread has woken a peer, whose answer will be slow. Spins for such answers are judged apart: else, on a host
 * that wakes slowly, two ends that have once fallen asleep would seldom try a spin at the same time again. */
void wait_note_doorbell(void);

/* What was waited for came. The wait may go on, with a fresh spin. */
void wait_succeeded(struct wait *wait);

/* ppoll, for at most `longest` and no later than the deadline. A cancellation point. */
long wait_sleep(struct wait *wait, struct pollfd *fds, size_t count, uint64_t longest);

/* A short sleep where no event would come. 0, -EINTR or -EAGAIN. */
long wait_short_sleep(struct wait *wait);

/* Ends the signal deferral, and lets in any signal that only the call's own mask allows. Returns `result`. */
long wait_finish(const struct wait *wait, long result);

/* Decides when to ask the kernel while rings keep a caller busy: always, until it has had nothing several times. */
struct poll_throttle {
    unsigned empty_answers;
    uint64_t next;
};

bool throttle_is_on(const struct poll_throttle *throttle);
bool throttle_is_due(struct poll_throttle *throttle);
void throttle_record(struct poll_throttle *throttle, bool had_events);

#endif
