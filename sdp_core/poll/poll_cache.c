#include "sdp_core/poll/poll_cache.h"

#include <pthread.h>
#include <sys/epoll.h>

#include "sdp_core/base/control.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/fd_gate.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/scratch.h"
#include "sdp_core/connection/lifetime.h"
#include "sdp_core/poll/readiness.h"
#include "sdp_core/sleep/doorbell.h"

/* The state of a socket that must be looked at in each call. No array that we cache asks for these events alone. */
enum { NOT_IDLE = POLLOUT };
enum { BATCH = 64, SPARED_DESCRIPTORS = 8 };

struct poll_cache_block *_Atomic poll_cache_blocks[POLL_CACHE_BLOCKS];

static bool hang_doorbell(void *unused, struct doorbell *doorbell);

static struct lock in_use;
static int wake_ups = -1; /* an epoll set of the alarm and its doorbells */
static struct alarm cache_alarm = {.fd = -1, .watch = hang_doorbell};
static atomic_bool is_listening; /* a call has read the states, and may sleep */

/* The entries of one call that are not idle, and then `wake_ups`, which counts only if some are. */
struct active {
    struct pollfd *fds;
    unsigned *places; /* in the caller's array */
    size_t count;
};

static bool watch_input(int fd, uint32_t flags, struct doorbell *doorbell)
{
    return !SYS(epoll_ctl, wake_ups, EPOLL_CTL_ADD, fd, (&(struct epoll_event){EPOLLIN | flags, {.ptr = doorbell}}));
}

static bool hang_doorbell(void *unused, struct doorbell *doorbell)
{
    (void)unused;
    return watch_input(doorbell->fd, EPOLLET, doorbell);
}

static bool open_descriptors(void)
{
    if (wake_ups >= 0)
        return true;
    control_lock();
    bool is_open = own_fd_room() >= SPARED_DESCRIPTORS && own_fd_adopt(&wake_ups, SYS(epoll_create1, EPOLL_CLOEXEC)) &&
                   alarm_open(&cache_alarm) && watch_input(cache_alarm.fd, 0, NULL);
    if (!is_open) {
        own_fd_close(&wake_ups);
        alarm_close(&cache_alarm);
    }
    control_unlock();
    return is_open;
}

static void answer_doorbells(void)
{
    struct epoll_event events[BATCH] = {0};
    for (long count = wake_ups < 0 ? 0 : BATCH; count == BATCH;) {
        count = SYS(epoll_pwait, wake_ups, events, BATCH, 0);
        for (long i = 0; i < count; i++)
            if (events[i].data.ptr)
                doorbell_answer(events[i].data.ptr, DOORBELL_READABLE);
    }
    alarm_silence(&cache_alarm);
}

static void unlink_entry(struct poll_cache_entry *entry)
{
    LIST_REMOVE(&entry->watcher, link);
    *entry->state = 0;
}

/* A close wakes the watchers too, so an entry never outlasts its connection. */
static void wake(struct watcher *watcher)
{
    /* Clear, then look; a call sets is_listening, then reads the states. */
    unlink_entry(CONTAINER_OF(watcher, struct poll_cache_entry, watcher));
    if (is_listening)
        alarm_ring(&cache_alarm);
}

static struct poll_cache_entry *entry_of(int fd)
{
    unsigned index = (unsigned)fd / POLL_CACHE_BLOCK, place = (unsigned)fd % POLL_CACHE_BLOCK;
    if (index >= POLL_CACHE_BLOCKS)
        return NULL;
    struct poll_cache_block *block = poll_cache_blocks[index];
    if (!block && !(block = pages_take(sizeof *block)))
        return NULL;
    poll_cache_blocks[index] = block;
    block->entries[place] = (struct poll_cache_entry){.watcher.wake = wake, .state = &block->states[place]};
    return &block->entries[place];
}

/* The entry's new state. A wake-up without a doorbell may lag behind the bytes, which a poll must not miss. */
static unsigned arm(struct stream *s, const struct pollfd *asked)
{
    unsigned events = (unsigned short)asked->events;
    struct readiness r;
    readiness_of(s, events, 0, NULL, &r);
    if (r.fd != asked->fd || !r.on_ring)
        return 0;
    if (!r.has_doorbells)
        return NOT_IDLE;
    readiness_of(s, events, READINESS_ARM, &cache_alarm, &r);
    return r.on_ring && !r.ready && !r.kernel && !r.is_relayed ? events : 0;
}

static void put_to_rest(struct stream *s, const struct pollfd *asked)
{
    struct poll_cache_entry *entry = entry_of(asked->fd);
    if (!entry)
        return;
    *entry->state = NOT_IDLE;
    watchers_add(&s->watchers, &entry->watcher);
    unsigned state = arm(s, asked);
    lock_take(&s->watchers.lock);
    if (*entry->state && state)
        *entry->state = (uint16_t)state;
    else if (*entry->state)
        unlink_entry(entry);
    lock_drop(&s->watchers.lock);
}

static bool only_reads(const struct pollfd *asked)
{
    return asked->events & READABLE && !(asked->events & (WRITABLE | POLLWRBAND));
}

static void put_all_to_rest(const struct active *active, poll_lookup *lookup)
{
    for (const struct pollfd *asked = active->fds; asked < active->fds + active->count; asked++) {
        struct connection *c = asked->revents || !only_reads(asked) ? NULL : lookup(asked->fd);
        if (!c || !c->stream.in.fast || poll_cache_state(asked->fd))
            continue;
        if (!open_descriptors())
            return;
        if (connection_hold(c)) {
            put_to_rest(&c->stream, asked);
            connection_release(c);
        }
    }
}

static void gather(struct active *active, struct pollfd *fds, size_t count)
{
    size_t taken = 0;
    for (size_t i = 0; i < count; i++) {
        fds[i].revents = 0;
        if (only_reads(&fds[i]) && poll_cache_state(fds[i].fd) == (unsigned short)fds[i].events)
            continue;
        active->places[taken] = (unsigned)i;
        active->fds[taken++] = fds[i];
    }
    active->count = taken;
    active->fds[taken] = (struct pollfd){wake_ups, POLLIN, 0};
}

static long run(struct active *active, struct pollfd *fds, size_t count, poll_lookup *lookup, struct wait *wait)
{
    for (;;) {
        answer_doorbells();
        is_listening = true;
        gather(active, fds, count);
        long result = poll_descriptors(active->fds, least(active->count + 1, count), lookup, wait);
        is_listening = false;
        if (result < 0)
            return result;
        for (size_t i = 0; i < active->count; i++)
            fds[active->places[i]].revents = active->fds[i].revents;
        put_all_to_rest(active, lookup);
        bool was_woken = active->fds[active->count].revents;
        if (!was_woken || result > 1)
            return result - was_woken;
        long verdict = wait_verdict(wait);
        if (verdict)
            return verdict == -ETIMEDOUT ? 0 : verdict;
    }
}

static void end_use(void *scratch)
{
    is_listening = false;
    scratch_give(scratch);
    lock_drop(&in_use);
}

static void abandon(void *scratch)
{
    end_use(scratch);
    deferral_leave();
}

static __attribute__((noinline)) long use_cache(struct pollfd *fds, size_t count, poll_lookup *lookup,
                                                struct wait *wait)
{
    struct pollfd *scratch = scratch_take((count + 1) * (sizeof *scratch + sizeof(unsigned)));
    volatile long result = -ENOMEM;
    pthread_cleanup_push(abandon, scratch);
    if (scratch)
        result = run(&(struct active){scratch, (void *)(scratch + count + 1), 0}, fds, count, lookup, wait);
    pthread_cleanup_pop(false);
    end_use(scratch);
    /* Until the cache has a doorbell, a call may take so long that it never sleeps, which is when one is made. */
    fd_gate_enter();
    fd_gate_leave();
    return result;
}

long poll_with_cache(struct pollfd *fds, size_t count, poll_lookup *lookup, struct wait *wait)
{
    if (LIKELY(count < POLL_CACHE_FEWEST))
        return poll_descriptors(fds, count, lookup, wait);
    deferral_enter();
    if (lock_try(&in_use))
        return wait_finish(wait, use_cache(fds, count, lookup, wait));
    deferral_step_out();
    return poll_descriptors(fds, count, lookup, wait);
}

void poll_cache_forked(void)
{
    for (size_t index = 0; wake_ups >= 0 && index < POLL_CACHE_BLOCKS; index++) {
        struct poll_cache_block *block = atomic_exchange(&poll_cache_blocks[index], NULL);
        if (block)
            pages_give(block, sizeof *block);
    }
    wake_ups = cache_alarm.fd = -1;
    cache_alarm.rung = is_listening = false;
    lock_drop(&in_use);
}
