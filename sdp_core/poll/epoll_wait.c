/* Waiting on a set that has adopted registrations. */
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/poll/epoll_set.h"
#include "sdp_core/poll/readiness.h"

enum { INNER_BATCH = 64 };
/* Where something happens more seldom than this, a system call for the sake of order costs nothing that shows. */
#define SELDOM MILLISECOND

static bool is_seldom(uint64_t *last_time)
{
    uint64_t before = *last_time;
    *last_time = clock_now();
    return *last_time - before > SELDOM;
}

int epoll_set_filter(struct epoll_event *events, int count)
{
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (events[i].data.u64 != EPOLL_SET_TAG)
            events[kept++] = events[i];
    return kept;
}

static void note_tcp_event(struct epoll_set *set, struct stream *s, uint32_t events)
{
    lock_take(&s->watchers.lock);
    list_for_each (r, LIST_FIRST(&s->watchers.registrations), of_connection.le_next) {
        if (r->set == set && r->adopted) {
            r->edge |= !!(events & (r->event.events | ALWAYS_REPORTED));
            epoll_set_activate(r);
        }
    }
    lock_drop(&s->watchers.lock);
}

void epoll_set_harvest(struct epoll_set *set)
{
    struct epoll_event events[INNER_BATCH] = {0};
    for (long count = INNER_BATCH; count == INNER_BATCH;) {
        count = SYS(epoll_pwait, set->inner, events, INNER_BATCH, 0);
        for (long i = 0; i < count; i++) {
            uint64_t data = events[i].data.u64;
            if (data & EPOLL_SET_DOORBELL)
                doorbell_answer((struct doorbell *)(data - EPOLL_SET_DOORBELL));
            else if (data)
                note_tcp_event(set, (struct stream *)data, events[i].events);
            epoll_set_collect_woken(set); /* each in its turn, to keep their order */
        }
    }
}

/* The rest of this file's static functions need the set's lock. */
static void harvest_inner(struct epoll_set *set)
{
    epoll_set_harvest(set);
    alarm_silence(&set->alarm);
}

static void reverse(struct epoll_event *from, struct epoll_event *to)
{
    for (; to - from > 1; from++) {
        struct epoll_event first = *from;
        *from = *--to;
        *to = first;
    }
}

/* Our entry has the place of the first doorbell among the kernel's events, so the rings' events go there. */
static long merge_with_kernel(struct epoll_set *set, struct epoll_event *events, int count, int capacity, bool is_first)
{
    int place = 0;
    while (place < count && events[place].data.u64 != EPOLL_SET_TAG)
        place++;
    int kept = place + epoll_set_filter(events + place, count - place);
    if (kept < count) {
        harvest_inner(set);
        if (is_seldom(&set->last_harvest))
            epoll_set_vacate_place(set);
    }
    int total = kept == capacity ? kept : kept + epoll_set_scan(set, events + kept, capacity - kept, is_first);
    set->rings_go_first = kept == capacity;
    if (place < kept) {
        reverse(events + place, events + kept);
        reverse(events + kept, events + total);
        reverse(events + place, events + total);
    }
    return total;
}

static long ask_kernel(struct epoll_set *set, struct epoll_event *events, int capacity)
{
    long count = SYS(epoll_pwait, set->fd, events, capacity, 0);
    throttle_record(&set->throttle, count > 0);
    return count;
}

static long collect(struct epoll_set *set, struct epoll_event *events, int capacity, bool asks, bool is_first)
{
    if (!asks)
        return epoll_set_scan(set, events, capacity, is_first);
    /* When the caller's array is short, the kernel and the rings take turns at filling it. */
    int early = set->rings_go_first ? epoll_set_scan(set, events, capacity, is_first) : 0;
    set->rings_go_first = false;
    long count = early < capacity ? ask_kernel(set, events + early, capacity - early) : 0;
    if (early) {
        int kept = epoll_set_filter(events + early, (int)count);
        if (kept < count)
            harvest_inner(set);
        return early + kept;
    }
    long total = count < 0 ? count : merge_with_kernel(set, events, (int)count, capacity, is_first);
    /* Our entry took the place that one of the program's may have wanted. */
    if (!total && count == capacity)
        return epoll_set_filter(events, (int)ask_kernel(set, events, capacity));
    return total;
}

/* Makes the set's descriptor readable exactly if a wait would report something. */
static void show_readiness(struct epoll_set *set)
{
    harvest_inner(set);
    if (!epoll_set_put_all_to_rest(set))
        alarm_ring(&set->alarm);
}

void epoll_set_drain_inner(struct epoll_set *set)
{
    deferral_enter();
    lock_take(&set->lock);
    if (set->inner >= 0)
        show_readiness(set);
    lock_drop(&set->lock);
    deferral_leave();
}

void epoll_set_observe(struct epoll_set *set)
{
    if (set->is_inherited)
        epoll_set_claim(set);
    set->is_observed = true;
    epoll_set_drain_inner(set);
}

void epoll_set_end_sleep(void *set)
{
    ((struct epoll_set *)set)->sleepers--;
}

/* Drops the lock meanwhile. */
static long sleep_once(struct epoll_set *set, struct wait *wait)
{
    bool is_idle = epoll_set_put_all_to_rest(set);
    struct pollfd entry = {set->fd, POLLIN, 0};
    /* Count, then look; a waker pushes, then looks at the count. */
    set->sleepers++;
    is_idle &= !set->woken;
    lock_drop(&set->lock);
    move_silent_connections();
    long result = 0;
    if (is_idle) {
        wait->asleep = (struct cleanup){epoll_set_end_sleep, set};
        result = wait_sleep(wait, &entry, 1, NEVER);
    } else {
        epoll_set_end_sleep(set);
    }
    lock_take(&set->lock);
    set->is_sleepy = is_idle;
    set->sleeps += is_idle;
    return result;
}

static long run(struct epoll_set *set, struct epoll_event *events, int capacity, struct wait *wait)
{
    /* A thread that sleeps on every call, as when its peer shares its core, lives on system calls. So it asks nothing
     * before the sleep. */
    bool sleeps_first = set->is_sleepy && wait->span && wait_skips_spin(wait);
    long slept = sleeps_first ? sleep_once(set, wait) : 0;
    if (slept < 0)
        return slept;
    for (bool is_first = true, must_ask = sleeps_first;; is_first = false) {
        bool asks = must_ask || throttle_is_due(&set->throttle);
        long count = collect(set, events, capacity, asks, is_first);
        if (count)
            return count;
        must_ask = false;
        if ((wait->span || throttle_is_on(&set->throttle)) && epoll_set_has_active(set)) {
            lock_drop(&set->lock);
            bool spins = wait_spin(wait, 1);
            lock_take(&set->lock);
            if (spins)
                continue;
        }
        long verdict = wait_verdict(wait);
        must_ask = true;
        if (verdict && asks)
            return verdict == -ETIMEDOUT || !wait->span ? 0 : verdict;
        if (!verdict && (count = sleep_once(set, wait)) < 0)
            return count;
    }
}

long epoll_set_wait(struct epoll_set *set, struct epoll_event *events, int capacity, struct wait *wait)
{
    deferral_enter();
    if (!pool_hold(&set->references))
        return wait_finish(wait, -EBADF);
    wait->held = (struct cleanup){epoll_set_release, set};
    move_silent_connections();
    lock_take(&set->lock);
    atomic_store_explicit(&set->wants_place, false, memory_order_relaxed);
    uint64_t sleeps = set->sleeps;
    long result = run(set, events, capacity, wait);
    /* Only a doorbell, or on verbs the alarm, gives a ring's bytes a place among the kernel's events. */
    if ((!result || set->sleeps != sleeps) && is_seldom(&set->last_idle_call)) {
        if (!result)
            epoll_set_put_all_to_rest(set);
        set->wants_place = true;
    }
    /* What is still active is not armed, so nothing else would tell the others of it. */
    if (set->is_observed && result <= 0)
        show_readiness(set);
    else if (epoll_set_has_active(set) || set->woken)
        epoll_set_wake_sleepers(set);
    lock_drop(&set->lock);
    if (result > 0)
        wait_succeeded(wait);
    epoll_set_release(set);
    return wait_finish(wait, result);
}
