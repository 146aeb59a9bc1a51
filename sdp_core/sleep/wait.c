#include "sdp_core/sleep/wait.h"

#include <linux/futex.h>
#include <pthread.h>
#include <string.h>

#include "sdp_core/base/deferral.h"
#include "sdp_core/base/fd_gate.h"
#include "sdp_core/base/seccomp.h"
#include "sdp_core/base/signal_order.h"
#include "sdp_core/sleep/cq_waiter.h"

#define THROTTLE_TIME (20 * MICROSECOND)
#define LONGEST_SLEEP (3600 * SECOND)
enum { THROTTLE_EMPTY_ANSWERS = 16, MOST_BESIDE_CQ = 31 };

_Atomic uint64_t wait_wakes_by = NEVER;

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
    return deferral.deferred & ~masked;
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
static void wake_up(struct wait *wait, bool cq_is_readable)
{
    if (wait->asleep.run)
        wait->asleep.run(wait->asleep.argument);
    wait->asleep.run = NULL;
    cq_waiter_end_sleep(cq_is_readable);
    fd_gate_leave();
}

static void abandon(void *argument)
{
    struct wait *wait = argument;
    wake_up(wait, false);
    if (wait->held.run)
        wait->held.run(wait->held.argument);
    deferral_leave();
}

/* Each sleep reads its timeout from deferral.sleep_for. libc would copy that before the system call, and so miss its
 * being zeroed by a signal. */
static long call_cancellably(struct wait *wait, long number, const long arguments[6])
{
    volatile long result;
    int type;
    pthread_cleanup_push(abandon, wait);
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
    result = sys_call(number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
    pthread_setcanceltype(type, NULL);
    pthread_cleanup_pop(false);
    return result;
}

static long cancellable_ppoll(struct wait *wait, struct pollfd *fds, size_t count)
{
    long mask = (long)signal_order_sleep_mask(wait->mask);
    return call_cancellably(wait, SYS_ppoll,
                            (long[6]){(long)fds, (long)count, (long)&deferral.sleep_for, mask, sizeof(uint64_t)});
}

/* Returns the completion queue's descriptor if the sleeper is to watch it, or -1. */
static int prepare_sleep(struct wait *wait, uint64_t longest, bool can_watch_cq)
{
    if (longest && (wait->span != NEVER || wait_wakes_by != NEVER)) {
        uint64_t now = clock_now();
        longest = least(longest, clock_left(least(wait_deadline(wait, now), wait_wakes_by), now));
    }
    struct timespec span = clock_timespec(least(longest, LONGEST_SLEEP));
    deferral.sleep_for.tv_sec = span.tv_sec;
    deferral.sleep_for.tv_nsec = span.tv_nsec;
    /* A signal from here on zeroes the timeout; one before it shows now. */
    if (is_interrupted(wait))
        deferral.sleep_for.tv_sec = deferral.sleep_for.tv_nsec = 0;
    fd_gate_enter();
    return cq_waiter_begin_sleep(can_watch_cq);
}

long wait_sleep(struct wait *wait, struct pollfd *fds, size_t count, uint64_t longest)
{
    struct pollfd all[MOST_BESIDE_CQ + 1];
    int cq_watch = prepare_sleep(wait, longest, count <= MOST_BESIDE_CQ);
    if (cq_watch < 0) {
        long result = cancellable_ppoll(wait, fds, count);
        wake_up(wait, false);
        return result;
    }
    for (size_t i = 0; i < count; i++)
        all[i] = fds[i];
    all[count] = (struct pollfd){cq_watch, POLLIN, 0};
    long result = cancellable_ppoll(wait, all, count + 1);
    for (size_t i = 0; i < count; i++)
        fds[i] = all[i];
    wake_up(wait, all[count].revents);
    return result - (all[count].revents != 0);
}

bool wait_can_sleep_in_epoll(void)
{
    static _Atomic long answer;
    if (seccomp_forbids(CALLS_OF_QUICK_SLEEP))
        return false;
    if (UNLIKELY(!answer))
        answer = SYS(epoll_pwait2, -1, &(struct epoll_event){0}, 1);
    return answer == -EBADF;
}

long wait_sleep_in_epoll(struct wait *wait, int set, struct epoll_event *events, int capacity)
{
    prepare_sleep(wait, NEVER, false);
    long mask = (long)signal_order_sleep_mask(wait->mask);
    long result =
        call_cancellably(wait, SYS_epoll_pwait2,
                         (long[6]){set, (long)events, capacity, (long)&deferral.sleep_for, mask, sizeof(uint64_t)});
    wake_up(wait, false);
    return result;
}

long wait_sleep_on_futex(struct wait *wait, _Atomic uint32_t *word, uint32_t seen)
{
    prepare_sleep(wait, NEVER, false);
    long result = call_cancellably(wait, SYS_futex, (long[6]){(long)word, FUTEX_WAIT, seen, (long)&deferral.sleep_for});
    wake_up(wait, false);
    return result == -EINTR ? result : 0;
}

long wait_short_sleep(struct wait *wait)
{
    long verdict = wait_verdict(wait);
    if (!verdict)
        wait_sleep(wait, NULL, 0, MILLISECOND);
    return verdict == -ETIMEDOUT ? -EAGAIN : verdict;
}

long wait_finish(const struct wait *wait, long result)
{
    deferral_leave();
    if (result == -EINTR && wait->mask)
        SYS(ppoll, NULL, 0, &(struct timespec){0}, wait->mask, sizeof(uint64_t));
    return result;
}

bool throttle_is_on(const struct poll_throttle *throttle)
{
    return throttle->empty_answers >= THROTTLE_EMPTY_ANSWERS;
}

bool throttle_is_due(struct poll_throttle *throttle)
{
    if (!throttle_is_on(throttle))
        return true;
    uint64_t now = clock_now();
    if (now < throttle->next)
        return false;
    throttle->next = now + THROTTLE_TIME;
    return true;
}

void throttle_record(struct poll_throttle *throttle, bool had_events)
{
    throttle->empty_answers = had_events ? 0 : throttle->empty_answers + !throttle_is_on(throttle);
}
