/* Waiting on a set that has adopted registrations. */
#include "sdp_core/base/guard.h"
#include "sdp_core/move.h"
#include "sdp_core/wait/epoll_set.h"
#include "sdp_core/wait/readiness.h"

/* Looking at an idle registration this often costs about as much as the doorbell that takes its place. */
enum { IDLE_CALLS = 256, INNER_BATCH = 64, RING_WAKES = 16, RING_WAKES_A_QUESTION = 4 };

int epoll_set_filter(struct epoll_event *events, int count)
{
    int kept = 0;
    for (int i = 0; i < count; i++)
        if (events[i].data.u64 != EPOLL_SET_TAG)
            events[kept++] = events[i];
    return kept;
}

static void note_tcp_event(struct epoll_set *set, struct connection *c, uint32_t events)
{
    lock_take(&c->watch_lock);
    list_for_each (r, LIST_FIRST(&c->registrations), of_connection.le_next) {
        if (r->set == set && r->adopted) {
            r->edge |= !!(events & (r->event.events | ALWAYS_REPORTED));
            epoll_set_activate(r);
        }
    }
    lock_drop(&c->watch_lock);
}

/* The rest of this file's static functions need the set's lock. */
static void harvest_inner(struct epoll_set *set)
{
    struct epoll_event events[INNER_BATCH] = {0};
    for (long count = INNER_BATCH; count == INNER_BATCH;) {
        count = SYS(epoll_pwait, set->inner, events, INNER_BATCH, 0);
        for (long i = 0; i < count; i++) {
            uint64_t data = events[i].data.u64;
            if (data & EPOLL_SET_DOORBELL)
                readiness_answer((struct connection *)(data - EPOLL_SET_DOORBELL));
            else if (data)
                note_tcp_event(set, (struct connection *)data, events[i].events);
        }
    }
    alarm_silence(&set->alarm);
}

static long ask_kernel(struct epoll_set *set, struct epoll_event *events, int capacity)
{
    long count = SYS(epoll_pwait, set->fd, events, capacity, 0);
    pace_record(&set->pace, count > 0);
    int kept = epoll_set_filter(events, (int)count);
    set->ring_wakes = kept ? 0 : set->ring_wakes;
    if (count <= kept)
        return count;
    harvest_inner(set);
    /* Our entry took a place that one of the program's may have wanted. */
    if (count == capacity && !kept)
        return epoll_set_filter(events, (int)SYS(epoll_pwait, set->fd, events, capacity, 0));
    return kept;
}

/* The events to report. Unless `reports`, the registration is left as if nobody had looked. */
static unsigned evaluate(struct registration *r, bool arm, bool reports, bool *on_ring)
{
    struct readiness readiness;
    unsigned blocked_sends = r->connection->blocked_sends;
    readiness_of(r->connection, r->event.events, arm, &readiness);
    unsigned ready = readiness.ready;
    if (readiness.kernel)
        ready |= sys_poll_now(readiness.fd, readiness.kernel) & readiness.kernel;
    *on_ring = readiness.on_ring;
    if (!(r->event.events & EPOLLET))
        return ready;
    bool fires = r->edge || ready & ~r->ready || (ready & READABLE && readiness.arrivals > r->arrivals) ||
                 (ready & WRITABLE && blocked_sends != r->blocked_sends);
    if (reports || !fires || !ready) {
        r->edge &= !ready;
        r->ready = ready;
        r->arrivals = readiness.arrivals;
        r->blocked_sends = ready & WRITABLE ? blocked_sends : r->blocked_sends;
    }
    return fires ? ready : 0;
}

/* Arms and drops the registration, unless it has something to report after all. */
static bool put_to_rest(struct registration *r)
{
    bool on_ring;
    if (evaluate(r, true, false, &on_ring))
        return false;
    epoll_set_deactivate(r);
    return true;
}

static bool put_all_to_rest(struct epoll_set *set)
{
    epoll_set_collect_woken(set);
    list_for_each (r, TAILQ_FIRST(&set->active), of_active.tqe_next)
        put_to_rest(r);
    return TAILQ_EMPTY(&set->active);
}

static int scan(struct epoll_set *set, struct epoll_event *events, int capacity, bool counts_idle)
{
    int count = 0;
    epoll_set_collect_woken(set);
    list_for_each (r, TAILQ_FIRST(&set->active), of_active.tqe_next) {
        if (count == capacity) { /* those that had no turn go first next time */
            for (struct registration *served; (served = TAILQ_FIRST(&set->active)) != r;) {
                TAILQ_REMOVE(&set->active, served, of_active);
                TAILQ_INSERT_TAIL(&set->active, served, of_active);
            }
            break;
        }
        bool on_ring;
        unsigned ready = evaluate(r, false, true, &on_ring);
        if (ready) {
            events[count++] = (struct epoll_event){ready, r->event.data};
            r->idle_calls = 0;
            if ((r->spent = r->event.events & EPOLLONESHOT))
                epoll_set_deactivate(r);
        } else if (!on_ring || (r->idle_calls += counts_idle) >= IDLE_CALLS) {
            put_to_rest(r);
        }
    }
    return count;
}

static long collect(struct epoll_set *set, struct epoll_event *events, int capacity, bool asks, bool is_first)
{
    /* When the caller's array is short, the kernel and the rings take turns at filling it. */
    int count = set->rings_go_first ? scan(set, events, capacity, is_first) : 0;
    bool scanned = count;
    set->rings_go_first = false;
    if (asks && count < capacity) {
        long from_kernel = ask_kernel(set, events + count, capacity - count);
        if (from_kernel < 0)
            return count ? count : from_kernel;
        count += (int)from_kernel;
        set->rings_go_first = count == capacity;
    }
    return scanned ? count : count + scan(set, events + count, capacity - count, is_first);
}

/* Makes the set's descriptor readable exactly if a wait would report something. */
static void show_readiness(struct epoll_set *set)
{
    harvest_inner(set);
    if (!put_all_to_rest(set))
        alarm_ring(&set->alarm);
}

void epoll_set_quieten(struct epoll_set *set)
{
    guard_enter();
    lock_take(&set->lock);
    if (set->inner >= 0)
        show_readiness(set);
    lock_drop(&set->lock);
    guard_leave();
}

void epoll_set_observe(struct epoll_set *set)
{
    if (set->is_inherited)
        epoll_set_claim(set);
    set->is_observed = true;
    epoll_set_quieten(set);
}

static void end_sleep(void *set)
{
    ((struct epoll_set *)set)->sleepers--;
}

/* Drops the lock meanwhile. */
static long sleep_once(struct epoll_set *set, struct wait *wait)
{
    bool is_idle = put_all_to_rest(set);
    struct pollfd entry = {set->fd, POLLIN, 0};
    /* Count, then look; a waker pushes, then looks at the count. */
    set->sleepers++;
    is_idle &= !set->woken;
    lock_drop(&set->lock);
    move_mind_silent();
    long result = 0;
    if (is_idle) {
        wait->asleep = (struct cleanup){end_sleep, set};
        result = wait_sleep(wait, &entry, 1, NEVER);
    } else {
        end_sleep(set);
    }
    lock_take(&set->lock);
    set->is_sleepy = is_idle;
    return result;
}

/* A thread that sleeps on every call, as when its peer shares its core, lives on system calls. So it asks nothing
 * before the sleep, and after a run of wakes by doorbells alone it mostly looks only there. */
static long sleep_first(struct epoll_set *set, struct epoll_event *events, int capacity, struct wait *wait)
{
    long result = sleep_once(set, wait);
    if (result <= 0 || ++set->ring_wakes < RING_WAKES || set->ring_wakes % RING_WAKES_A_QUESTION == 0)
        return result < 0 ? result : 0;
    harvest_inner(set);
    return scan(set, events, capacity, true);
}

static long run(struct epoll_set *set, struct epoll_event *events, int capacity, struct wait *wait)
{
    bool sleeps_first = set->is_sleepy && wait->span && wait_skips_spin(wait);
    long early = sleeps_first ? sleep_first(set, events, capacity, wait) : 0;
    if (early)
        return early;
    for (bool is_first = true, must_ask = sleeps_first;; is_first = false) {
        bool asks = must_ask || pace_is_due(&set->pace);
        long count = collect(set, events, capacity, asks, is_first);
        if (count)
            return count;
        must_ask = false;
        if ((wait->span || pace_is_quiet(&set->pace)) && !TAILQ_EMPTY(&set->active)) {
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
    guard_enter();
    if (!pool_hold(&set->references))
        return wait_finish(wait, -EBADF);
    wait->held = (struct cleanup){epoll_set_release, set};
    move_mind_silent();
    lock_take(&set->lock);
    long result = run(set, events, capacity, wait);
    /* What is still active is not armed, so nothing else would tell the others of it. */
    if (set->is_observed && result <= 0)
        show_readiness(set);
    else if (!TAILQ_EMPTY(&set->active) || set->woken)
        epoll_set_rouse(set);
    lock_drop(&set->lock);
    if (result > 0)
        wait_succeeded(wait);
    epoll_set_release(set);
    return wait_finish(wait, result);
}
