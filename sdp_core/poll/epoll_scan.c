/* Finding a set's ready registrations, and reporting them in the kernel's order. As there, a registration joins the
 * back of a ready list when it becomes ready, and a level-triggered one goes to the back again when it is reported.
 * We learn of arrivals only when we look, so those that one look finds are sorted by the paths' time stamps. */
#include "sdp_core/poll/epoll_set.h"
#include "sdp_core/poll/readiness.h"
#include "sdp_core/stream/drive.h"

/* Looking at an idle registration this often costs about as much as the doorbell that takes its place. */
enum { IDLE_CALLS = 256 };

/* A lone registration needs no order, and so spares its writer the stamps. */
static bool needs_order(const struct epoll_set *set)
{
    return atomic_load_explicit(&set->adopted, memory_order_relaxed) > 1;
}

static unsigned stamp_request(uint32_t events)
{
    return events & EPOLLET ? READINESS_STAMP_ALWAYS : READINESS_STAMP_IF_EMPTY;
}

static bool has_new_bytes(const struct registration *r, const struct readiness *readiness)
{
    return readiness->ready & READABLE && (!(r->event.events & EPOLLET) || readiness->arrivals > r->arrivals);
}

void epoll_set_note_interest(struct registration *r, uint32_t events)
{
    if (r->list == &r->set->ready || r->ready_since || !needs_order(r->set))
        return;
    bool was_reading = r->present && !r->spent && r->event.events & READABLE;
    struct readiness ring = {0};
    if (was_reading || events & READABLE)
        readiness_of_ring(&r->connection->stream, stamp_request(events) | (was_reading ? READINESS_READ_STAMP : 0U),
                          &ring);
    if (was_reading && has_new_bytes(r, &ring))
        r->ready_since = ring.stamp;
    else if (events & (ring.ready | WRITABLE))
        r->ready_since = clock_now();
}

/* An edge stays until it is reported. */
static bool has_edge(struct registration *r, unsigned ready, uint64_t arrivals, unsigned blocked_sends)
{
    r->edge |= ready & ~r->ready || (ready & READABLE && arrivals > r->arrivals) ||
               (ready & WRITABLE && blocked_sends != r->blocked_sends);
    r->ready = ready;
    r->arrivals = arrivals;
    r->blocked_sends = ready & WRITABLE ? blocked_sends : r->blocked_sends;
    return r->edge;
}

/* Returns the events to report. With READINESS_READ_STAMP it also notes since when they are there. */
static inline __attribute__((always_inline)) unsigned evaluate(struct registration *r, unsigned flags,
                                                               struct readiness *readiness)
{
    unsigned blocked_sends = r->connection->stream.watchers.blocked_sends;
    unsigned allowed = needs_order(r->set) ? ~0U : READINESS_ARM;
    readiness_of(&r->connection->stream, r->event.events, (flags | stamp_request(r->event.events)) & allowed,
                 &r->set->alarm, readiness);
    atomic_store_explicit(&r->watcher.arrivals_seen, r->event.events & READABLE ? readiness->arrivals : UINT64_MAX,
                          memory_order_relaxed);
    unsigned ready = readiness->ready;
    if (readiness->kernel)
        ready |= sys_poll_now(readiness->fd, readiness->kernel) & readiness->kernel;
    if (UNLIKELY(ready & ALWAYS_REPORTED))
        drive_suspect_reset(&r->connection->stream);
    if (flags & READINESS_READ_STAMP && has_new_bytes(r, readiness) && !r->ready_since)
        r->ready_since = readiness->stamp;
    else if (flags & READINESS_READ_STAMP && ready & readiness->kernel & READABLE && !r->ready_since)
        r->ready_since = r->connection->stream.ended_at;
    if (r->event.events & EPOLLET && !has_edge(r, ready, readiness->arrivals, blocked_sends))
        ready = 0;
    if (!ready)
        r->ready_since = 0;
    return ready;
}

/* Arms and drops the registration, unless it has something to report after all. */
static bool put_to_rest(struct registration *r)
{
    struct readiness readiness;
    if (evaluate(r, READINESS_ARM | READINESS_READ_STAMP, &readiness))
        return false;
    r->set->needs_cq |= readiness.on_ring && !readiness.has_doorbells;
    epoll_set_move_to(r, readiness.is_relayed ? &r->set->relayed : NULL);
    return true;
}

static void activate_due(struct epoll_set *set)
{
    epoll_set_collect_woken(set);
    while (!TAILQ_EMPTY(&set->relayed))
        epoll_set_move_to(TAILQ_FIRST(&set->relayed), &set->polled);
}

bool epoll_set_put_all_to_rest(struct epoll_set *set)
{
    activate_due(set);
    list_for_each (r, TAILQ_FIRST(&set->ready), of_list.tqe_next)
        put_to_rest(r);
    list_for_each (r, TAILQ_FIRST(&set->polled), of_list.tqe_next)
        put_to_rest(r);
    return !epoll_set_has_active(set);
}

/* A stable merge sort of the next `count` of a chain, which it takes from `*rest`. qsort may allocate. */
static struct registration *sort_by_arrival(struct registration **rest, size_t count) /* NOLINT(misc-no-recursion) */
{
    struct registration *first = *rest, **end = &first;
    if (count == 1) {
        *rest = first->next_found;
        first->next_found = NULL;
        return first;
    }
    struct registration *left = sort_by_arrival(rest, count / 2), *right = sort_by_arrival(rest, count - count / 2);
    while (left && right) {
        struct registration **earlier = right->ready_since < left->ready_since ? &right : &left;
        *end = *earlier;
        end = &(*earlier)->next_found;
        *earlier = *end;
    }
    *end = left ? left : right;
    return first;
}

/* One look at a set's registrations. */
struct pass {
    uint64_t began, latest;
    bool counts_idle, must_repeat, must_sort;
    struct registration *found, **end;
    size_t count;
};

static void note_idle(struct registration *r, bool on_ring, struct pass *pass)
{
    if (!on_ring || (r->idle_calls += pass->counts_idle) >= IDLE_CALLS)
        pass->must_repeat |= !put_to_rest(r);
}

/* Requests mostly come in the order of the last replies, or in its reverse, and then need no sorting. */
static void add_found(struct registration *r, struct pass *pass)
{
    /* TCP's events and room to write have no stamp, but the polled list is in the order of their wake-ups. */
    r->ready_since = r->ready_since ? least(r->ready_since, pass->began) : pass->latest;
    if (pass->count++ && r->ready_since < pass->found->ready_since) {
        r->next_found = pass->found;
        pass->found = r;
        return;
    }
    pass->must_sort |= r->ready_since < pass->latest;
    pass->latest = most(pass->latest, r->ready_since);
    r->next_found = NULL;
    *pass->end = r;
    pass->end = &r->next_found;
}

static void look_at_polled(struct registration *r, struct pass *pass)
{
    struct readiness readiness;
    bool was_known = r->ready_since;
    r->found = evaluate(r, READINESS_READ_STAMP, &readiness);
    if (!r->found) {
        note_idle(r, readiness.on_ring, pass);
    } else if (r->ready_since > pass->began && !was_known) {
        /* These bytes came during the pass, so earlier ones may have come for a registration that it has left behind.
         */
        pass->must_repeat = true;
    } else {
        add_found(r, pass);
    }
}

/* Stops when `capacity` of them are still ready. */
static void look_at_ready(struct epoll_set *set, int capacity, struct pass *pass)
{
    for (struct registration *r = TAILQ_FIRST(&set->ready), *next; r && capacity; r = next) {
        struct readiness readiness;
        next = TAILQ_NEXT(r, of_list);
        r->found = evaluate(r, 0, &readiness);
        if (r->found) {
            capacity--;
        } else {
            epoll_set_move_to(r, &set->polled);
            note_idle(r, readiness.on_ring, pass);
        }
    }
}

/* Brings the first `capacity` of the ready list up to date. False if that takes another pass. */
static bool update_ready(struct epoll_set *set, int capacity, bool counts_idle)
{
    bool is_timed = !TAILQ_EMPTY(&set->polled) && needs_order(set);
    struct pass pass = {.began = is_timed ? clock_now() : NEVER, .counts_idle = counts_idle, .end = &pass.found};
    list_for_each (r, TAILQ_FIRST(&set->polled), of_list.tqe_next)
        look_at_polled(r, &pass);
    look_at_ready(set, capacity, &pass);
    list_for_each (r, pass.must_sort ? sort_by_arrival(&pass.found, pass.count) : pass.found, next_found)
        epoll_set_move_to(r, &set->ready);
    return !pass.must_repeat;
}

void epoll_set_fix_order(struct epoll_set *set)
{
    if (!needs_order(set))
        return;
    epoll_set_harvest(set);
    activate_due(set);
    update_ready(set, 0, false);
}

static struct epoll_event report(struct registration *r)
{
    r->idle_calls = 0;
    r->ready_since = 0;
    if (r->event.events & (EPOLLET | EPOLLONESHOT)) {
        r->edge = false;
        r->spent = r->event.events & EPOLLONESHOT;
        epoll_set_move_to(r, r->spent ? NULL : &r->set->polled);
    }
    return (struct epoll_event){r->found, r->event.data};
}

int epoll_set_scan(struct epoll_set *set, struct epoll_event *events, int capacity, bool counts_idle)
{
    activate_due(set);
    if (!update_ready(set, capacity, counts_idle))
        update_ready(set, capacity, false);
    /* Each one that there is room for has just been evaluated. */
    int count = 0;
    list_for_each (r, TAILQ_FIRST(&set->ready), of_list.tqe_next) {
        if (count == capacity) { /* those that were reported and stay ready go behind the rest */
            while (TAILQ_FIRST(&set->ready) != r)
                epoll_set_move_to(TAILQ_FIRST(&set->ready), &set->ready);
            break;
        }
        events[count++] = report(r);
    }
    return count;
}
