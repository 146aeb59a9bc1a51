#include "sdp_core/poll/poll.h"

#include "sdp_core/base/deferral.h"
#include "sdp_core/base/scratch.h"
#include "sdp_core/connection/claim.h"
#include "sdp_core/connection/lifetime.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/plain.h"
#include "sdp_core/poll/poll_merge.h"
#include "sdp_core/poll/readiness.h"
#include "sdp_core/sleep/doorbell.h"
#include "sdp_core/stream/drive.h"

/* Without an alarm nothing can end a sleep early. */
#define BLIND_SLEEP (2 * MILLISECOND)
enum { ON_STACK = 8 };

struct item {
    struct watcher watcher;
    struct alarm *alarm; /* while the watcher is linked */
    struct connection *connection;
    struct ticket reading, writing;
    unsigned from_kernel;      /* the events to believe */
    struct doorbell *doorbell; /* the Nth item has the Nth of those in `kernel`, which need not be its own */
};

struct poll_call {
    struct pollfd *fds;
    size_t count;
    struct item *items;
    struct pollfd *kernel; /* one for each of `fds`, then the alarm, then the doorbells */
    void *scratch;
    struct poll_merge *merge; /* once the kernel has found `kernel` too long */

    struct alarm *alarm;
    size_t kernel_count, ready;
    bool has_kernel, has_ours, on_ring, has_doorbells;
};

static _Thread_local struct poll_throttle throttle;

static void wake(struct watcher *watcher)
{
    alarm_ring(CONTAINER_OF(watcher, struct item, watcher)->alarm);
}

static bool watch_doorbell(void *argument, struct doorbell *doorbell)
{
    struct poll_call *call = argument;
    size_t count = call->kernel_count - call->count - 1;
    if (count == call->count)
        return false;
    call->items[count].doorbell = doorbell;
    call->kernel[call->kernel_count++] = (struct pollfd){doorbell->fd, POLLIN, 0};
    return true;
}

static void watch(struct poll_call *call, struct item *item)
{
    if (!call->alarm && !(call->alarm = alarm_take())) {
        if (alarms_are_short()) /* a connection that can only be polled for is better off on TCP */
            stream_give_way(&item->connection->stream, REASON_DESCRIPTOR_LIMIT);
        return;
    }
    call->alarm->watch = watch_doorbell;
    call->alarm->owner = call;
    item->alarm = call->alarm;
    item->watcher.wake = wake;
    atomic_init(&item->watcher.arrivals_seen, UINT64_MAX); /* it ends with the call */
    watchers_add(&item->connection->stream.watchers, &item->watcher);
}

static void end_sleep(void *argument)
{
    struct poll_call *call = argument;
    for (struct item *item = call->items; item < call->items + call->count; item++) {
        plain_leave(&item->reading, 0);
        plain_leave(&item->writing, 0);
        if (item->alarm) {
            watchers_remove(&item->connection->stream.watchers, &item->watcher);
            item->alarm = NULL;
        }
    }
    if (call->alarm && !call->alarm->is_futex)
        alarm_give(call->alarm);
    call->alarm = NULL;
}

/* A sleep in the kernel on a plain connection holds off its move. */
static bool is_left_to_kernel(struct item *item, unsigned events, bool sleeping)
{
    struct connection *c = item->connection;
    if (!c || connection_is_ours(c) || !sleeping)
        return !c || !connection_is_ours(c);
    return (!(events & READABLE) || plain_enter(&item->reading, c, &c->stream.in)) &&
           (!(events & WRITABLE) || plain_enter(&item->writing, c, &c->stream.out));
}

static void examine(struct poll_call *call, size_t i, bool sleeping)
{
    struct item *item = &call->items[i];
    struct pollfd *entry = &call->fds[i];
    unsigned events = (unsigned short)entry->events;
    bool listens_twice = item->connection && item->connection->family.both_listeners >= 0;
    call->kernel[i] =
        (struct pollfd){listens_twice ? item->connection->family.both_listeners : entry->fd, entry->events, 0};
    entry->revents = 0;
    item->from_kernel = ~0U;
    if (!is_left_to_kernel(item, events, sleeping)) {
        struct readiness readiness;
        if (sleeping)
            watch(call, item);
        readiness_of(&item->connection->stream, events, sleeping ? READINESS_ARM : 0, call->alarm, &readiness);
        entry->revents = (short)readiness.ready;
        item->from_kernel = readiness.kernel;
        call->kernel[i] = (struct pollfd){readiness.kernel ? readiness.fd : -1, (short)readiness.kernel, 0};
        call->has_ours = true;
        call->on_ring |= readiness.on_ring;
        call->has_doorbells = readiness.has_doorbells;
        call->ready += !!readiness.ready;
    }
    call->has_kernel |= call->kernel[i].fd >= 0;
}

static void examine_all(struct poll_call *call, bool sleeping)
{
    call->kernel_count = call->count + 1;
    call->ready = 0;
    call->has_kernel = call->has_ours = call->on_ring = false;
    for (size_t i = 0; i < call->count; i++)
        examine(call, i, sleeping);
    call->kernel[call->count] = (struct pollfd){call->alarm ? call->alarm->fd : -1, POLLIN, 0};
}

static void merge_kernel_answers(struct poll_call *call)
{
    bool had_events = false;
    for (size_t i = 0; i < call->count; i++) {
        unsigned events = (unsigned short)call->kernel[i].revents & call->items[i].from_kernel;
        call->ready += events && !call->fds[i].revents;
        call->fds[i].revents = (short)((unsigned short)call->fds[i].revents | events);
        had_events |= !!events;
        if (UNLIKELY(events & ALWAYS_REPORTED) && call->items[i].connection)
            drive_suspect_reset(&call->items[i].connection->stream);
    }
    throttle_record(&throttle, had_events);
}

static long ask_kernel(struct poll_call *call)
{
    long result = SYS(ppoll, call->kernel, call->count, &(struct timespec){0});
    merge_kernel_answers(call);
    return result;
}

static long sleep_merged(struct poll_call *call, struct wait *wait, size_t count, uint64_t longest)
{
    poll_merge_gather(call->merge, call->kernel, count);
    long result = wait_sleep(wait, call->merge->merged, call->merge->count, longest);
    poll_merge_scatter(call->merge, call->kernel, count);
    return result;
}

/* A wait for one channel and nothing else needs no descriptor. Returns -EAGAIN if this is no such wait after all. */
static long sleep_on_futex(struct poll_call *call, struct wait *wait)
{
    struct alarm alarm = {.fd = -1, .is_futex = true};
    call->alarm = &alarm;
    examine_all(call, true);
    long result = call->has_kernel || !alarm.word ? -EAGAIN : 0;
    if (result || call->ready || alarm.rung) {
        end_sleep(call);
        return result;
    }
    wait->asleep = (struct cleanup){end_sleep, call};
    return wait_sleep_on_futex(wait, alarm.word, alarm.seen);
}

static long sleep_once(struct poll_call *call, struct wait *wait)
{
    move_silent_connections();
    if (call->count == 1 && call->has_doorbells && !call->has_kernel && !wait->mask) {
        long result = sleep_on_futex(call, wait);
        if (result != -EAGAIN)
            return result;
    }
    examine_all(call, true);
    uint64_t longest = call->has_ours && !call->alarm ? BLIND_SLEEP : NEVER;
    size_t count = call->has_ours ? call->kernel_count : call->count;
    longest = call->ready ? 0 : longest;
    wait->asleep = (struct cleanup){end_sleep, call};
    long result =
        call->merge ? sleep_merged(call, wait, count, longest) : wait_sleep(wait, call->kernel, count, longest);
    if (result < 0)
        return result;
    merge_kernel_answers(call);
    for (size_t i = call->count + 1; i < call->kernel_count; i++)
        if (call->kernel[i].revents)
            doorbell_answer(call->items[i - call->count - 1].doorbell, DOORBELL_READABLE);
    return 0;
}

static long run(struct poll_call *call, struct wait *wait)
{
    for (bool slept = false;;) {
        examine_all(call, false);
        bool is_last = !wait->span;
        bool spins = !call->ready && call->on_ring && (!is_last || throttle_is_on(&throttle)) && wait_spin(wait, 1);
        long result = 0;
        if (is_last && !call->ready && !spins && wait->mask)
            result = sleep_once(call, wait); /* only the kernel knows of a signal that the mask lets in */
        else if (call->has_kernel && (call->ready || spins ? throttle_is_due(&throttle) : is_last))
            result = ask_kernel(call);
        if (call->ready && result != -EINVAL)
            return (long)call->ready;
        if (result < 0)
            return result;
        if (spins)
            continue;
        long verdict = slept || is_last ? wait_verdict(wait) : 0;
        if (verdict)
            return verdict == -ETIMEDOUT ? 0 : verdict;
        result = sleep_once(call, wait);
        if (call->ready || result < 0)
            return call->ready && result != -EINVAL ? (long)call->ready : result;
        slept = true;
    }
}

long poll_connection(struct connection *c, short events, struct wait *wait)
{
    /* A close in another thread gives the stream a new descriptor. */
    struct lock *lock = events & POLLOUT ? &c->stream.out.lock : &c->stream.in.lock;
    lock_take(lock);
    struct pollfd entry = {c->stream.fd, events, 0};
    bool has_doorbells = c->stream.channel && c->stream.channel->path->lease_doorbell;
    lock_drop(lock);
    struct pollfd kernel[3];
    struct poll_call call = {&entry, 1, &(struct item){.connection = c}, kernel, .has_doorbells = has_doorbells};
    long verdict = wait_verdict(wait);
    if (verdict)
        return verdict == -ETIMEDOUT ? 0 : verdict;
    long result = sleep_once(&call, wait);
    /* The caller tries again whatever woke us. A handler that we do not know of counts as one that restarts. */
    return result < 0 && result != -EINTR ? result : 1;
}

static void release_all(void *argument)
{
    struct poll_call *call = argument;
    for (size_t i = 0; i < call->count; i++)
        if (call->items[i].connection)
            connection_release(call->items[i].connection);
    scratch_give(call->scratch);
    scratch_give(call->merge);
}

static unsigned directions_of(short events)
{
    return ((events & (READABLE | POLLRDHUP) ? READING : 0U) | (events & WRITABLE ? WRITING : 0U)) ?: BOTH_WAYS;
}

long poll_descriptors(struct pollfd *fds, size_t count, poll_lookup *lookup, struct wait *wait)
{
    struct item items[ON_STACK];
    struct pollfd kernel[2 * ON_STACK + 1];
    struct poll_call call = {fds, count, items, kernel, .scratch = NULL};
    deferral_enter();
    if (count > ON_STACK) {
        if (!(call.scratch = scratch_take(count * sizeof *items + (2 * count + 1) * sizeof *kernel)))
            return wait_finish(wait, -ENOMEM);
        call.items = call.scratch;
        call.kernel = (void *)(call.items + count);
    }
    for (size_t i = 0; i < count; i++) {
        struct connection *c = lookup(fds[i].fd);
        if (c && !c->stream.watchers.wait_was_seen)
            c->stream.watchers.wait_was_seen = true;
        bool matters = c && connection_concerns_poll(c) && connection_hold(c);
        if (matters) /* after the hold, which keeps a fork from dropping the claim */
            connection_claim_for(c, directions_of(fds[i].events));
        call.items[i] = (struct item){.connection = matters ? c : NULL};
    }
    wait->held = (struct cleanup){release_all, &call};
    move_silent_connections();
    long result;
    while (UNLIKELY((result = run(&call, wait)) == -EINVAL) && !call.merge &&
           (call.merge = poll_merge_create(2 * count + 1)))
        continue;
    if (result > 0)
        wait_succeeded(wait);
    wait->held = (struct cleanup){0};
    release_all(&call);
    return wait_finish(wait, result);
}
