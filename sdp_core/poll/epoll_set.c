/* Keeping a set's registrations: epoll_ctl, and moving them between the kernel and us. */
#include "sdp_core/poll/epoll_set.h"

#include "sdp_core/base/control.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/connection/claim.h"
#include "sdp_core/connection/lifetime.h"
#include "sdp_core/connection/return.h"

static LIST_HEAD(, epoll_set) sets;
static struct pool set_pool = {.size = sizeof(struct epoll_set)};
static struct pool registration_pool = {.size = sizeof(struct registration)};

static long control(int set, int operation, int fd, uint32_t events, uint64_t data)
{
    return SYS(epoll_ctl, set, operation, fd, (&(struct epoll_event){events, {.u64 = data}}));
}

struct epoll_set *epoll_set_create(int fd)
{
    struct epoll_set *set = pool_take(&set_pool);
    if (!set)
        return NULL;
    memset(set, 0, offsetof(struct epoll_set, sleepers));
    set->references = set->descriptors = 1;
    set->alarm.fd = set->inner = -1;
    set->alarm.watch = epoll_doorbells_hang;
    set->alarm.owner = set;
    set->fd = fd;
    TAILQ_INIT(&set->relayed);
    TAILQ_INIT(&set->polled);
    TAILQ_INIT(&set->ready);
    LIST_INSERT_HEAD(&sets, set, link);
    return set;
}

static void close_inner(struct epoll_set *set)
{
    own_fd_close(&set->inner);
    alarm_close(&set->alarm);
}

void epoll_set_release(void *argument)
{
    struct epoll_set *set = argument;
    if (LIKELY(atomic_fetch_sub(&set->references, 1) > 1))
        return;
    control_lock();
    close_inner(set);
    LIST_REMOVE(set, link);
    pool_give(&set_pool, set);
    control_unlock();
}

static bool open_inner(struct epoll_set *set)
{
    if (set->inner >= 0)
        return true;
    service_may_open(true);
    if (own_fd_room() < 2)
        alarms_close_spares();
    if (alarm_open(&set->alarm) && own_fd_adopt(&set->inner, SYS(epoll_create1, EPOLL_CLOEXEC)) &&
        !control(set->inner, EPOLL_CTL_ADD, set->alarm.fd, EPOLLIN, 0) &&
        !control(set->fd, EPOLL_CTL_ADD, set->inner, EPOLLIN, EPOLL_SET_TAG))
        return true;
    close_inner(set);
    return false;
}

void epoll_set_activate(struct registration *r)
{
    r->idle_calls = 0;
    if (r->present && !r->spent && r->list != &r->set->ready)
        epoll_set_move_to(r, &r->set->polled);
}

void epoll_set_deactivate(struct registration *r)
{
    epoll_set_move_to(r, NULL);
    r->ready_since = 0;
    atomic_store_explicit(&r->watcher.arrivals_seen, UINT64_MAX, memory_order_relaxed);
}

void epoll_set_collect_woken(struct epoll_set *set)
{
    if (!set->woken)
        return;
    struct registration *oldest = NULL;
    list_for_each (r, atomic_exchange(&set->woken, NULL), next_woken) {
        r->next_woken = oldest;
        oldest = r;
    }
    list_for_each (r, oldest, next_woken) {
        r->is_woken = false;
        epoll_set_activate(r);
    }
}

/* It takes no lock, as it may run under the set's own. */
static void wake(struct watcher *watcher)
{
    struct registration *r = CONTAINER_OF(watcher, struct registration, watcher);
    if (!atomic_exchange(&r->is_woken, true)) {
        struct registration *first = r->set->woken;
        do
            r->next_woken = first;
        while (!atomic_compare_exchange_weak(&r->set->woken, &first, r));
    }
    if (r->set->wants_place)
        alarm_ring(&r->set->alarm);
    else
        epoll_set_wake_sleepers(r->set);
}

/* The functions from here to `discard` need the control lock and the set's. */

/* Has the next arrival stamped for a registration that was in the kernel's set, or alone in ours. */
static void begin_ordering(struct registration *r)
{
    if (r->adopted && r->present && !r->spent)
        epoll_set_note_interest(r, r->event.events);
}

static bool adopt(struct registration *r)
{
    struct epoll_set *set = r->set;
    struct connection *c = r->connection;
    if (!open_inner(set) || control(set->inner, EPOLL_CTL_ADD, r->fd,
                                    EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP | EPOLLET, (uintptr_t)&c->stream))
        return false;
    set->adopted++;
    set->adoptions++;
    if (r->present) {
        control(set->fd, EPOLL_CTL_DEL, r->fd, 0, 0);
        c->stream.watchers.kernel_registrations--;
    }
    r->adopted = r->edge = true;
    set->throttle.empty_answers = 0;
    watchers_add(&c->stream.watchers, &r->watcher);
    list_for_each (other, set->adopted == 2 ? LIST_FIRST(&set->registrations) : NULL, of_set.le_next)
        if (other != r)
            begin_ordering(other);
    begin_ordering(r);
    epoll_set_activate(r);
    /* The socket is writable, and that event would hold a place in the inner set for bytes that TCP brings later. */
    epoll_set_harvest(set);
    epoll_set_wake_sleepers(set);
    return true;
}

static void unadopt(struct registration *r)
{
    watchers_remove(&r->connection->stream.watchers, &r->watcher);
    epoll_set_collect_woken(r->set);
    epoll_set_deactivate(r);
    control(r->set->inner, EPOLL_CTL_DEL, r->fd, 0, 0);
    r->adopted = false;
}

/* At a count of 0 a wait goes straight to the kernel, so the count includes a registration that is on neither side. */
static void count_one_less(struct epoll_set *set)
{
    if (!--set->adopted)
        alarm_silence(&set->alarm);
}

static void discard(struct registration *r)
{
    if (r->adopted) {
        unadopt(r);
        count_one_less(r->set);
    } else if (r->present) {
        r->connection->stream.watchers.kernel_registrations--;
    }
    lock_take(&r->connection->stream.watchers.lock);
    LIST_REMOVE(r, of_connection);
    lock_drop(&r->connection->stream.watchers.lock);
    LIST_REMOVE(r, of_set);
    pool_give(&registration_pool, r);
}

static void discard_locking(struct registration *r)
{
    struct epoll_set *set = r->set;
    lock_take(&set->lock);
    discard(r);
    lock_drop(&set->lock);
}

/* An end of file that we have not seen came no sooner than `left_at`, when the connection left the ring. */
static bool others_were_ready_first(const struct registration *r, uint64_t left_at)
{
    struct epoll_set *set = r->set;
    if (!TAILQ_EMPTY(&set->ready))
        return TAILQ_FIRST(&set->ready) != r;
    uint64_t ended_at = r->connection->stream.ended_at ?: left_at;
    epoll_set_harvest(set);
    epoll_set_collect_woken(set);
    list_for_each (other, TAILQ_FIRST(&set->polled), of_list.tqe_next) {
        begin_ordering(other);
        if (other != r && other->ready_since && other->ready_since < ended_at)
            return true;
    }
    return false;
}

/* Our entries keep their places in the kernel's list until they are found idle. A doorbell may ring at any moment and
 * so keep its place all the same; the next wait makes up for that. */
static void go_behind(const struct registration *r)
{
    struct epoll_set *set = r->set;
    epoll_set_harvest(set);
    alarm_silence(&set->alarm);
    epoll_set_vacate_place(set);
    if (sys_poll_now(r->fd, r->event.events)) {
        set->is_behind = true;
        set->behind_data = r->event.data.u64;
    }
}

static void give_back(struct registration *r, uint64_t left_at)
{
    struct epoll_set *set = r->set;
    bool goes_first = set->adopted == 1 || !others_were_ready_first(r, left_at);
    unadopt(r);
    if (!goes_first)
        alarm_ring(&set->alarm);
    control(set->fd, EPOLL_CTL_ADD, r->fd, r->event.events, r->event.data.u64);
    r->connection->stream.watchers.kernel_registrations++;
    count_one_less(set);
    if (goes_first)
        go_behind(r);
    if (epoll_set_has_active(set) || set->woken)
        alarm_ring(&set->alarm);
}

/* The kernel does not tell whether a one-shot has fired, nor can it be given one that has. So a one-shot changes sides
 * only while its state is known: when the program arms it, or while we hold it armed. */
static bool follow(struct registration *r, uint64_t changed_at)
{
    if (r->connection->mode == MODE_MANAGED)
        return r->adopted || r->event.events & EPOLLONESHOT || adopt(r);
    if (r->connection->stream.fd < 0 || (r->adopted && !r->present)) {
        discard(r);
    } else if (r->adopted && !r->spent) {
        give_back(r, changed_at);
    }
    return true;
}

void epoll_sets_follow(struct connection *c)
{
    uint64_t now = clock_now();
    list_for_each (r, LIST_FIRST(&c->stream.watchers.registrations), of_connection.le_next) {
        struct epoll_set *set = r->set;
        lock_take(&set->lock);
        bool followed = follow(r, now);
        lock_drop(&set->lock);
        if (!followed && !c->stream.returning) {
            c->stream.returning = own_fd_shortage();
            work_schedule(&c->stream.work);
        }
    }
}

unsigned epoll_sets_count_descriptors(void)
{
    unsigned count = 0;
    list_for_each (set, LIST_FIRST(&sets), link.le_next)
        count += set->descriptors;
    return count;
}

bool epoll_sets_know(const struct stream *s, int fd)
{
    list_for_each (r, LIST_FIRST(&s->watchers.registrations), of_connection.le_next)
        if (r->fd == fd && r->present)
            return true;
    return false;
}

void epoll_sets_forget(struct stream *s, int fd)
{
    list_for_each (r, LIST_FIRST(&s->watchers.registrations), of_connection.le_next)
        if (r->fd == fd)
            discard_locking(r);
}

void epoll_set_rehome(struct epoll_set *set, int fd)
{
    lock_take(&set->lock);
    set->fd = fd;
    if (set->inner >= 0)
        epoll_set_wake_sleepers(set);
    lock_drop(&set->lock);
}

void epoll_set_close(struct epoll_set *set)
{
    while (!LIST_EMPTY(&set->registrations))
        discard_locking(LIST_FIRST(&set->registrations));
    lock_take(&set->lock);
    epoll_doorbells_take_down(set);
    lock_drop(&set->lock);
    epoll_set_rehome(set, -1);
    epoll_set_release(set);
}

/* Walks the connections, not the set, whose list a return may change. */
static bool holds(const struct epoll_set *set, const struct stream *s)
{
    list_for_each (r, LIST_FIRST(&s->watchers.registrations), of_connection.le_next)
        if (r->set == set && r->present)
            return true;
    return false;
}

void epoll_set_hand_over(struct epoll_set *set, enum reason why)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        if (holds(set, &c->stream))
            return_begin(c, why, true);
}

void epoll_set_claim(struct epoll_set *set)
{
    control_lock();
    for (struct connection *c = LIST_FIRST(&connections), *next; c; c = next) {
        bool held = connection_lacks_claim(c, BOTH_WAYS) && holds(set, &c->stream) && connection_hold(c);
        if (held)
            connection_claim(c);
        next = LIST_NEXT(c, link);
        if (held)
            connection_release(c);
    }
    set->is_inherited = false;
    control_unlock();
}

void epoll_sets_refresh_observed(void)
{
    control_lock();
    list_for_each (set, LIST_FIRST(&sets), link.le_next)
        if (set->is_observed && set->adopted)
            epoll_set_observe(set);
    control_unlock();
}

/* The kernel's set is shared with the parent, which puts a registration back there when the child asks for its socket.
 */
static void forget_adoption(struct registration *r)
{
    r->connection->stream.watchers.kernel_registrations += r->adopted && r->present;
    r->adopted = r->spent = false;
    r->list = NULL;
    r->ready_since = 0;
    r->is_woken = false;
    lock_drop(&r->connection->stream.watchers.lock);
    if (!r->present)
        discard(r);
}

void epoll_sets_before_fork(void)
{
    list_for_each (set, LIST_FIRST(&sets), link.le_next) {
        lock_take(&set->lock);
        epoll_doorbells_share(set);
        lock_drop(&set->lock);
    }
}

void epoll_sets_forked(void)
{
    list_for_each (set, LIST_FIRST(&sets), link.le_next) {
        lock_drop(&set->lock);
        TAILQ_INIT(&set->polled);
        TAILQ_INIT(&set->ready);
        TAILQ_INIT(&set->relayed);
        set->woken = NULL;
        set->inner = set->alarm.fd = -1;
        set->sleepers = set->adopted = 0;
        set->doorbell_slots = 0;
        set->is_shared = true;
        set->wants_place = false;
        set->is_inherited = true;
        list_for_each (r, LIST_FIRST(&set->registrations), of_set.le_next)
            forget_adoption(r);
    }
}

/* Under the set's lock. */
static struct registration *find(const struct epoll_set *set, struct stream *s, int fd)
{
    lock_take(&s->watchers.lock);
    struct registration *r = LIST_FIRST(&s->watchers.registrations);
    while (r && (r->set != set || r->fd != fd))
        r = LIST_NEXT(r, of_connection);
    lock_drop(&s->watchers.lock);
    return r;
}

static long change_adopted(struct registration *r, int operation, const struct epoll_event *event)
{
    if (r->present == (operation == EPOLL_CTL_ADD))
        return r->present ? -EEXIST : -ENOENT;
    if (operation == EPOLL_CTL_DEL) {
        r->present = false;
        epoll_set_deactivate(r);
        return 0;
    }
    if (!r->connection->stream.in.fast) /* its bytes may come by TCP */
        epoll_set_fix_order(r->set);
    epoll_set_note_interest(r, event->events);
    r->present = true;
    r->event = *event;
    r->spent = false;
    r->edge = true;
    epoll_set_activate(r);
    epoll_set_wake_sleepers(r->set);
    return 0;
}

static struct registration *create(struct epoll_set *set, struct connection *c, int fd)
{
    struct registration *r = pool_take(&registration_pool);
    if (!r)
        return NULL;
    *r = (struct registration){.set = set, .connection = c, .fd = fd, .watcher.wake = wake};
    LIST_INSERT_HEAD(&set->registrations, r, of_set);
    lock_take(&c->stream.watchers.lock);
    LIST_INSERT_HEAD(&c->stream.watchers.registrations, r, of_connection);
    lock_drop(&c->stream.watchers.lock);
    return r;
}

enum { NEEDS_KERNEL = 1 };

/* Under the control lock and the set's. */
static long change(struct epoll_set *set, int operation, int fd, struct connection *c, const struct epoll_event *event)
{
    struct registration *r = find(set, &c->stream, fd);
    if (!r && operation == EPOLL_CTL_ADD && c->mode != MODE_KERNEL && !(r = create(set, c, fd)))
        return -ENOMEM;
    if (!r)
        return SYS(epoll_ctl, set->fd, operation, fd, event);
    long result;
    bool arms = operation == (r->present ? EPOLL_CTL_MOD : EPOLL_CTL_ADD);
    if (!r->adopted && c->mode == MODE_MANAGED && arms) {
        if (!adopt(r)) {
            if (!r->present)
                discard(r);
            return NEEDS_KERNEL;
        }
        work_schedule(&c->stream.work); /* the move may have been waiting for this */
    }
    if (r->adopted) {
        result = change_adopted(r, operation, event);
        follow(r, NEVER);
        return result;
    }
    result = SYS(epoll_ctl, set->fd, operation, fd, event);
    if (!result && operation != EPOLL_CTL_DEL) {
        c->stream.watchers.kernel_registrations += !r->present;
        r->present = true;
        r->event = *event;
    } else if (!result || !r->present) {
        discard(r);
        if (c->mode == MODE_MANAGED)
            work_schedule(&c->stream.work);
    }
    return result;
}

static long change_locking(struct epoll_set *set, int operation, int fd, struct connection *c,
                           const struct epoll_event *event)
{
    control_lock();
    connection_claim(c); /* a fork may have come between */
    lock_take(&set->lock);
    long result = set->references && c->descriptors ? change(set, operation, fd, c, event) : -EBADF;
    lock_drop(&set->lock);
    control_unlock();
    return result;
}

long epoll_set_control(struct epoll_set *set, int operation, int fd, struct connection *c,
                       const struct epoll_event *event)
{
    if (operation != EPOLL_CTL_DEL && !event)
        return -EFAULT;
    if (operation != EPOLL_CTL_DEL && operation != EPOLL_CTL_ADD && operation != EPOLL_CTL_MOD)
        return -EINVAL;
    connection_claim(c);
    if (operation == EPOLL_CTL_MOD && event->events & EPOLLEXCLUSIVE)
        return -EINVAL;
    if (operation == EPOLL_CTL_ADD && event->events & EPOLLEXCLUSIVE)
        return_for_good(c, stream_because(&c->stream, REASON_UNUSUAL_CALL, "epoll_ctl with EPOLLEXCLUSIVE"));
    if (c->mode == MODE_MANAGED) {
        deferral_enter();
        lock_take(&set->lock);
        struct registration *r = find(set, &c->stream, fd);
        long result = r && r->adopted && c->mode == MODE_MANAGED ? change_adopted(r, operation, event) : NEEDS_KERNEL;
        lock_drop(&set->lock);
        deferral_leave();
        if (result != NEEDS_KERNEL)
            return result;
    }
    long result = change_locking(set, operation, fd, c, event);
    if (result == NEEDS_KERNEL) {
        return_for_good(c, REASON_RESOURCES);
        result = change_locking(set, operation, fd, c, event);
    }
    return result == NEEDS_KERNEL ? -ENOMEM : result;
}
