/* One call's waiting: its deadline, its spin and its sleeps. All with signals deferred. */
#ifndef SDP_SLEEP_WAIT_H
#define SDP_SLEEP_WAIT_H

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/epoll.h>

#include "sdp_core/base/clock.h"

struct cleanup {
    void (*run)(void *argument);
    void *argument;
};

/* What a wait does before it asks the kernel. Each kind of spin has a back-off of its own. A busy poll is a short spin
 * in a call with a timeout of 0, for programs that poll. */
enum wait_strategy { WAIT_UNDECIDED, WAIT_SPIN, WAIT_SPIN_FOR_WOKEN_PEER, WAIT_BUSY_POLL, WAIT_SLEEP };

struct wait {
    uint64_t span;        /* 0 to NEVER */
    const sigset_t *mask; /* as for ppoll */
    /* The first runs when a sleep ends; the second after it, if the thread was cancelled there. */
    struct cleanup asleep, held;

    uint64_t deadline; /* 0 until the clock is first read */
    uint64_t spin_began;
    unsigned spins;
    bool spin_is_late;
    enum wait_strategy strategy;
};

/* No sleep lasts beyond this time; or NEVER. So a caller that sleeps in a loop would spin from then on, if it did not
 * call move_silent_connections in each round. */
extern _Atomic uint64_t wait_wakes_by;

uint64_t wait_deadline(struct wait *wait, uint64_t now);

/* 0 while the call may go on waiting; else -EINTR or -ETIMEDOUT. */
long wait_verdict(struct wait *wait);

/* Whether this wait goes without a spin, as spinning has not been paying. */
bool wait_skips_spin(struct wait *wait);

/* Pauses `relax` times, and says whether to look again rather than sleep. */
bool wait_spin(struct wait *wait, unsigned relax);

/* This thread has had to wake a peer, whose answer will be slower than otherwise. */
void wait_note_woken_peer(void);

/* What was waited for came. The wait may go on, with a fresh spin. */
void wait_succeeded(struct wait *wait);

/* ppoll, for at most `longest` and no later than the deadline. A cancellation point. */
long wait_sleep(struct wait *wait, struct pollfd *fds, size_t count, uint64_t longest);

/* The same by epoll_pwait2, and on a futex that is shared between processes. These two cannot watch a completion queue
 * as well (see cq_waiter.h), and the second takes no signal mask. */
long wait_sleep_in_epoll(struct wait *wait, int set, struct epoll_event *events, int capacity);
long wait_sleep_on_futex(struct wait *wait, _Atomic uint32_t *word, uint32_t seen);

/* False if the kernel lacks epoll_pwait2, or a sandbox forbids it. */
bool wait_can_sleep_in_epoll(void);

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
