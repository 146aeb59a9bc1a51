/* Waiting on a set that has adopted registrations. */
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/poll/epoll_set.h"
#include "sdp_core/poll/readiness.h"

enum { INNER_BATCH = 64, CONFIRMING_LOOKS = 2 };
/* Where something happens more seldom than this, a system call for the sake of order costs nothing that shows. */
#define SELDOM MILLISECOND

static bool is_seldom(uint64_t *last_time)
{
    uint64_t before = *last_time;
    *last_time = clock_now();
    return *last_time - before > SELDOM;
}

static bool is_ours(const struct epoll_event *event)
{
    return event->data.u64 - EPOLL_SET_TAG <= EPOLL_SET_MOST_DOORBELLS;
}

static int count_before_ours(const struct epoll_event *events, int count)
{
    int place = 0;
    while (place < count && !is_ours(&events[place]))
        place++;
    return place;
}

/* The rest of this file's static functions need the set's lock. */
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

static void sweep_doorbells(struct epoll_set *set)
{
    epoll_doorbells_sweep(set);
    epoll_set_collect_woken(set);
}

static void harvest_inner(struct epoll_set *set)
{
    struct epoll_event events[INNER_BATCH] = {0};
    for (long count = INNER_BATCH; count == INNER_BATCH;) {
        count = SYS(epoll_pwait, set->inner, events, INNER_BATCH, 0);
        for (long i = 0; i < count; i++) {
            if (events[i].data.u64)
                note_tcp_event(set, events[i].data.ptr, events[i].events);
            else /* the alarm may stand for an edge that a cancelled thread took with it */
                sweep_doorbells(set);
        }
    }
}

void epoll_set_harvest(struct epoll_set *set)
{
    harvest_inner(set);
    sweep_doorbells(set);
}

/* Answers our entries among the kernel's events, each in its turn, and returns how many others there are. */
static int absorb(struct epoll_set *set, struct epoll_event *events, int count)
{
    int kept = 0;
    bool holds_place = false;
    for (int i = 0; i < count; i++) {
        if (!is_ours(&events[i])) {
            events[kept++] = events[i];
        } else if (events[i].data.u64 != EPOLL_SET_TAG) {
            epoll_doorbells_answer(set, events[i].data.u64);
            epoll_set_collect_woken(set);
            holds_place |= set->is_shared;
        } else if (set->inner >= 0) {
            harvest_inner(set);
            alarm_silence(&set->alarm);
            holds_place = true;
        }
    }
    if (holds_place && is_seldom(&set->last_harvest))
        epoll_set_vacate_place(set);
    return kept;
}

static void reverse(struct epoll_event *from, struct epoll_event *to)
{
    for (; to - from > 1; from++) {
        struct epoll_event first = *from;
        *from = *--to;
        *to = first;
    }
}

/* The rings' events take the place of our first entry among the kernel's, or follow a socket that was given back. */
static long merge_with_kernel(struct epoll_set *set, struct epoll_event *events, int count, int capacity, bool is_first)
{
    int place = count_before_ours(events, count);
    int kept = place + absorb(set, events + place, count - place);
    for (int i = place; set->is_behind && i < kept; i++)
        if (events[i].data.u64 == set->behind_data)
            place = i + 1;
    set->is_behind = false;
    if (count == capacity && kept < count && capacity > 1) /* there may have been no room for other doorbells */
        sweep_doorbells(set);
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

static long finish_with_kernel(struct epoll_set *set, struct epoll_event *events, long count, int capacity,
                               bool is_first)
{
    long total = count < 0 ? count : merge_with_kernel(set, events, (int)count, capacity, is_first);
    /* Our entries have taken places that the program's may have wanted. */
    for (size_t tries = 0; !total && count == capacity && tries <= set->doorbell_slots; tries++)
        if ((count = ask_kernel(set, events, capacity)) > 0)
            total = merge_with_kernel(set, events, (int)count, capacity, false);
    return total;
}

static long collect(struct epoll_set *set, struct epoll_event *events, int capacity, bool asks, bool is_first)
{
    if (!asks)
        return epoll_set_scan(set, events, capacity, is_first);
    /* When the caller's array is short, the kernel and the rings take turns at filling it. */
    int early = set->rings_go_first ? epoll_set_scan(set, events, capacity, is_first) : 0;
    set->rings_go_first = false;
    long count = early < capacity ? ask_kernel(set, events + early, capacity - early) : 0;
    return early ? early + absorb(set, events + early, (int)count)
                 : finish_with_kernel(set, events, count, capacity, is_first);
}

/* Makes the set's descriptor readable exactly if a wait would report something. */
static void show_readiness(struct epoll_set *set)
{
    epoll_set_harvest(set);
    alarm_silence(&set->alarm);
    if (!epoll_set_put_all_to_rest(set))
        alarm_ring(&set->alarm);
}

/* For those who do not hold the lock. */
static int absorb_and_show(struct epoll_set *set, struct epoll_event *events, int count)
{
    deferral_enter();
    lock_take(&set->lock);
    int kept = absorb(set, events, count);
    if (set->inner >= 0)
        show_readiness(set);
    lock_drop(&set->lock);
    deferral_leave();
    return kept;
}

int epoll_set_absorb(struct epoll_set *set, struct epoll_event *events, int count)
{
    return count_before_ours(events, count) == count ? count : absorb_and_show(set, events, count);
}

void epoll_set_observe(struct epoll_set *set)
{
    if (set->is_inherited)
        epoll_set_claim(set);
    set->is_observed = true;
    absorb_and_show(set, NULL, 0);
}

/* One of our entries may become readable at any moment, but each look at them puts that right. */
bool epoll_set_confirm_readable(struct epoll_set *set, int fd)
{
    for (int look = 0; look < CONFIRMING_LOOKS; look++) {
        epoll_set_observe(set);
        if (!sys_poll_now(fd, POLLIN))
            return false;
    }
    return true;
}

void epoll_set_end_sleep(void *set)
{
    ((struct epoll_set *)set)->sleepers--;
}

/* The kernel may have given the thread an edge just before. */
static void cancelled(void *argument)
{
    struct epoll_set *set = argument;
    alarm_ring(&set->alarm);
    epoll_set_release(set);
}

/* Sleeps unless something is ready, without the lock, and then reports what is. */
static long sleep_and_collect(struct epoll_set *set, struct epoll_event *events, int capacity, struct wait *wait,
                              bool is_first)
{
    bool is_idle = epoll_set_put_all_to_rest(set);
    bool in_epoll = !set->needs_cq && wait_can_sleep_in_epoll();
    struct pollfd entry = {set->fd, POLLIN, 0};
    uint64_t adoptions = set->adoptions;
    /* Count, then look; a waker pushes, then looks at the count. */
    set->sleepers++;
    is_idle &= !set->woken;
    lock_drop(&set->lock);
    move_silent_connections();
    long count = 0;
    if (is_idle) {
        wait->asleep = (struct cleanup){epoll_set_end_sleep, set};
        count = in_epoll ? wait_sleep_in_epoll(wait, entry.fd, events, capacity) : wait_sleep(wait, &entry, 1, NEVER);
    } else {
        epoll_set_end_sleep(set);
    }
    lock_take(&set->lock);
    set->is_sleepy = is_idle;
    set->sleeps += is_idle;
    if (count < 0)
        return count;
    if (!is_idle || !in_epoll)
        return collect(set, events, capacity, true, is_first);
    throttle_record(&set->throttle, count > 0);
    /* A scan could report again a socket that the kernel has reported, and that has been adopted since. */
    if (set->adoptions != adoptions && (count = absorb(set, events, (int)count)))
        return count;
    return finish_with_kernel(set, events, count, capacity, is_first);
}

static long run(struct epoll_set *set, struct epoll_event *events, int capacity, struct wait *wait)
{
    /* A thread that sleeps on every call lives on system calls. So it asks nothing before the sleep. */
    bool sleeps = set->is_sleepy && wait->span && wait_skips_spin(wait);
    for (bool is_first = true, must_ask = false;; is_first = false) {
        bool asks = sleeps || must_ask || throttle_is_due(&set->throttle);
        long count = sleeps ? sleep_and_collect(set, events, capacity, wait, is_first)
                            : collect(set, events, capacity, asks, is_first);
        if (count)
            return count;
        sleeps = must_ask = false;
        if ((wait->span || throttle_is_on(&set->throttle)) && epoll_set_has_active(set)) {
            lock_drop(&set->lock);
            bool spins = wait_spin(wait, 1);
            lock_take(&set->lock);
            if (spins)
                continue;
        }
        long verdict = wait_verdict(wait);
        if (verdict && asks)
            return verdict == -ETIMEDOUT || !wait->span ? 0 : verdict;
        must_ask = true;
        sleeps = !verdict;
    }
}

long epoll_set_wait(struct epoll_set *set, struct epoll_event *events, int capacity, struct wait *wait)
{
    deferral_enter();
    if (!pool_hold(&set->references))
        return wait_finish(wait, -EBADF);
    wait->held = (struct cleanup){cancelled, set};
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
