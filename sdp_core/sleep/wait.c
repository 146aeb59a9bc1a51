#include "sdp_core/sleep/wait.h"

#include <pthread.h>
#include <string.h>

#include "sdp_core/base/deferral.h"
#include "sdp_core/base/fd_gate.h"
#include "sdp_core/base/signal_order.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/sleep/cq_waiter.h"

#define PACE_TIME (20 * MICROSECOND)
#define LONGEST_SLEEP (3600 * SECOND)
enum { PACE_EMPTY_ANSWERS = 16, MOST_BESIDE_POST = 31 };

uint64_t wait_deadline(struct wait *wait, uint64_t now)
{
    if (!wait->deadline)
        wait->deadline = wait->span == NEVER ? NEVER : now + wait->span;
    return wait->deadline;
}

static bool is_interrupted(const struct wait *wait)
{
    uint64_t masked = 0;
    if (wait->mask)
        memcpy(&masked, wait->mask, sizeof masked);
    return guard.deferred & ~masked;
}

long wait_verdict(struct wait *wait)
{
    if (is_interrupted(wait))
        return -EINTR;
    if (!wait->span || wait->span == NEVER)
        return wait->span ? 0 : -ETIMEDOUT;
    uint64_t now = clock_now();
    return now >= wait_deadline(wait, now) ? -ETIMEDOUT : 0;
}

/* The sleeper stops listening for wake-ups first, and so does not ring its own alarm. */
static void wake_up(struct wait *wait, bool post_is_readable)
{
    if (wait->asleep.run)
        wait->asleep.run(wait->asleep.argument);
    wait->asleep.run = NULL;
    sentry_end_sleep(post_is_readable);
    fd_gate_leave();
}

static void abandon(void *argument)
{
    struct wait *wait = argument;
    wake_up(wait, false);
    if (wait->held.run)
        wait->held.run(wait->held.argument);
    guard_leave();
}

/* libc's ppoll would copy the timeout before the system call, and so miss its being zeroed by a signal. */
static long cancellable_ppoll(struct wait *wait, struct pollfd *fds, size_t count)
{
    const sigset_t *volatile mask = signal_order_sleep_mask(wait->mask);
    volatile long result;
    int type;
    pthread_cleanup_push(abandon, wait);
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    result = SYS(ppoll, fds, count, &guard.sleep_for, mask, sizeof(uint64_t));
    pthread_setcanceltype(type, NULL);
    pthread_cleanup_pop(false);
    return result;
}

static long sleep_as_sentry(struct wait *wait, struct pollfd *fds, size_t count)
{
    struct pollfd all[MOST_BESIDE_POST + 1];
    int post = sentry_begin_sleep(count <= MOST_BESIDE_POST);
    if (post < 0) {
        long result = cancellable_ppoll(wait, fds, count);
        wake_up(wait, false);
        return result;
    }
    for (size_t i = 0; i < count; i++)
        all[i] = fds[i];
    all[count] = (struct pollfd){post, POLLIN, 0};
    long result = cancellable_ppoll(wait, all, count + 1);
    for (size_t i = 0; i < count; i++)
        fds[i] = all[i];
    wake_up(wait, all[count].revents);
    return result - (all[count].revents != 0);
}

long wait_sleep(struct wait *wait, struct pollfd *fds, size_t count, uint64_t longest)
{
    if (longest && (wait->span != NEVER || move_silent_due != NEVER)) {
        uint64_t now = clock_now();
        longest = least(longest, clock_left(least(wait_deadline(wait, now), move_silent_due), now));
    }
    struct timespec span = clock_timespec(least(longest, LONGEST_SLEEP));
    guard.sleep_for.tv_sec = span.tv_sec;
    guard.sleep_for.tv_nsec = span.tv_nsec;
    /* A signal from here on zeroes the timeout; one before it shows now. */
    if (is_interrupted(wait))
        guard.sleep_for.tv_sec = guard.sleep_for.tv_nsec = 0;
    fd_gate_enter();
    return sleep_as_sentry(wait, fds, count);
}

long wait_nap(struct wait *wait)
{
    long verdict = wait_verdict(wait);
    if (!verdict)
        wait_sleep(wait, NULL, 0, MILLISECOND);
    return verdict == -ETIMEDOUT ? -EAGAIN : verdict;
}

long wait_finish(const struct wait *wait, long result)
{
    guard_leave();
    if (result == -EINTR && wait->mask)
        SYS(ppoll, NULL, 0, &(struct timespec){0}, wait->mask, sizeof(uint64_t));
    return result;
}

bool pace_is_quiet(const struct pace *pace)
{
    return pace->empty_answers >= PACE_EMPTY_ANSWERS;
}

bool pace_is_due(struct pace *pace)
{
    if (!pace_is_quiet(pace))
        return true;
    uint64_t now = clock_now();
    if (now < pace->next)
        return false;
    pace->next = now + PACE_TIME;
    return true;
}

void pace_record(struct pace *pace, bool had_events)
{
    pace->empty_answers = had_events ? 0 : pace->empty_answers + !pace_is_quiet(pace);
}
