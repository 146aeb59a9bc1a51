/* The queue is armed for every completion while someone sleeps on it, and while it is idle. Otherwise only solicited
 * ones, which carry control messages, wake the service thread, and a timer finds the errors: not every adapter solicits
 * those. */
#include "sdp_core/verbs/completions.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/sleep/cq_waiter.h"
#include "sdp_core/verbs/report.h"
#include "sdp_core/verbs/sender.h"

#define POLL_INTERVAL (100 * MILLISECOND)
/* While one thread spins on the queue it also wakes the sleepers. This is how late they are if it stops. */
#define SPINNER_INTERVAL (2 * MILLISECOND)
/* Soft-iWARP raises no solicited event, so the timer finds its control messages too. */
#define SOFT_IWARP_INTERVAL (5 * MILLISECOND)
#define PROBE_INTERVAL (200 * MILLISECOND)
/* How late a control message is answered when the thread that took the events has gone to do something else. */
#define DIRECT_WAITER_INTERVAL (20 * MILLISECOND)
#define DELEGATION_PAUSE (50 * MILLISECOND)

enum { UNATTENDED = FOR_SENDER | FOR_READ_BACK | FOR_ZCOPY, WAKES_BEFORE_DELEGATING = 8 };
enum { SHARED_RECEIVES = 2048, FIRST_SIZE = 4095, MAX_SIZE = 65535, RECEIVE_SIZE = 4 };

struct receives {
    struct ibv_pd *domain;
    struct ibv_srq *srq;
    unsigned depth, users;
    /* Immediate data needs no buffer, but Broadcom's adapters need a scatter entry. Nothing reads this one. */
    void *buffer;
    struct ibv_mr *memory;
    struct ibv_sge piece;
    struct ibv_recv_wr batch[REPOST_BATCH];
};

static void process_all(struct work_item *work);
static void handle_event_directly(struct cq_watch *unused);
static void end_delegation(struct work_item *work);

static LIST_HEAD(, completions) queues;
static struct work_item processing = {.run = process_all};
static struct completions *delegated;
static struct cq_watch cq_watch = {.answer = handle_event_directly, .hand_back.run = end_delegation};

static void post_batch(struct receives *receives)
{
    struct ibv_recv_wr *refused;
    ibv_post_srq_recv(receives->srq, receives->batch, &refused);
}

void completions_replace_receives(struct completions *queue)
{
    queue->receives_used = 0;
    post_batch(queue->receives);
}

bool completions_post_own_receive(struct receiver *receiver, unsigned slot)
{
    struct verbs_channel *self = verbs_of_receiver(receiver);
    struct ibv_sge piece = {(uintptr_t)&self->queue_pair.control->notices_in[slot], sizeof(uint32_t),
                            self->sender.control_key};
    struct ibv_recv_wr request = {.wr_id = ID_OWN_RECEIVE | slot, .sg_list = &piece, .num_sge = 1}, *refused;
    return !ibv_post_recv(self->sender.qp, &request, &refused);
}

/* Asks for an event when half are used. On an adapter that has none, the poll timer replaces them. */
static void watch_level(const struct receives *receives)
{
    ibverbs.ibv_modify_srq(receives->srq, &(struct ibv_srq_attr){.srq_limit = receives->depth / 2}, IBV_SRQ_LIMIT);
}

static void release_receives(struct receives *receives)
{
    if (!receives || --receives->users)
        return;
    if (receives->srq)
        ibverbs.ibv_destroy_srq(receives->srq);
    if (receives->memory)
        ibverbs.ibv_dereg_mr(receives->memory);
    if (receives->buffer)
        pages_give(receives->buffer, RECEIVE_SIZE);
    if (receives->domain)
        ibverbs.ibv_dealloc_pd(receives->domain);
    free(receives);
}

static struct receives *share_receives(const struct adapter *adapter)
{
    list_for_each (sibling, LIST_FIRST(&queues), link.le_next) {
        if (sibling->adapter == adapter && sibling->receives && !sibling->failed) {
            sibling->receives->users++;
            return sibling->receives;
        }
    }
    struct receives *receives = calloc(1, sizeof *receives);
    if (!receives)
        return NULL;
    size_t limit = least((size_t)adapter->limits.max_srq_wr, (size_t)adapter->limits.max_cqe / 4);
    receives->users = 1;
    receives->depth = (unsigned)least(SHARED_RECEIVES, limit) / REPOST_BATCH * REPOST_BATCH;
    receives->domain = ibverbs.ibv_alloc_pd(adapter->context);
    receives->buffer = pages_for_adapter(RECEIVE_SIZE);
    if (receives->domain && receives->buffer)
        receives->memory = memory_register(receives->domain, receives->buffer, RECEIVE_SIZE, IBV_ACCESS_LOCAL_WRITE);
    if (receives->memory)
        receives->srq =
            ibverbs.ibv_create_srq(receives->domain, &(struct ibv_srq_init_attr){.attr = {receives->depth, 1, 0}});
    if (!receives->srq) {
        release_receives(receives);
        return NULL;
    }
    receives->piece = (struct ibv_sge){(uintptr_t)receives->buffer, RECEIVE_SIZE, receives->memory->lkey};
    for (unsigned i = 0; i < REPOST_BATCH; i++)
        receives->batch[i] = (struct ibv_recv_wr){.wr_id = ID_SHARED_RECEIVE,
                                                  .sg_list = &receives->piece,
                                                  .num_sge = 1,
                                                  .next = i + 1 < REPOST_BATCH ? &receives->batch[i + 1] : NULL};
    for (unsigned posted = 0; posted < receives->depth; posted += REPOST_BATCH)
        post_batch(receives);
    watch_level(receives);
    return receives;
}

struct ibv_srq *completions_shared_receives(struct completions *queue)
{
    return queue->receives ? queue->receives->srq : NULL;
}

static void set_waiting(struct receiver *receiver, unsigned who)
{
    struct completions *queue = receiver->completions;
    unsigned before = RELAXED(receiver->waiting);
    RELEASE(receiver->waiting, who);
    queue->waiters += (unsigned)(!!who - !!before);
    queue->unattended += (unsigned)(!!(who & UNATTENDED) - !!(before & UNATTENDED));
}

void completions_disarm(struct receiver *receiver, unsigned who)
{
    set_waiting(receiver, RELAXED(receiver->waiting) & ~who);
}

static bool has_wanted_credit(const struct receiver *receiver)
{
    return (int64_t)RELAXED(receiver->inbox.credited) >= receiver->wanted_credit;
}

static void wake(struct receiver *receiver)
{
    if (UNLIKELY(receiver->sleeping) && atomic_exchange(&receiver->sleeping, false))
        SYS(futex, &receiver->sleeping, FUTEX_WAKE_PRIVATE, INT32_MAX);
    path_events.wake(&verbs_of_receiver(receiver)->channel);
}

void completions_notify(struct receiver *receiver, unsigned wakes)
{
    struct verbs_channel *self = verbs_of_receiver(receiver);
    struct completions *queue = receiver->completions;
    if (receiver->inbox.corrupt)
        verbs_break(self);
    if (wakes & FOR_CONTROL && receiver->inbox.reuse.peer_left)
        receiver->broken = true;
    if (wakes & FOR_CONTROL)
        verbs_report(self);
    if (wakes & FOR_PATH)
        work_schedule(&self->work);
    if (wakes & FOR_SENDER) {
        sender_resume(&self->sender);
        wakes = FOR_ZCOPY;
    }
    unsigned woken = wakes & RELAXED(receiver->waiting);
    if (woken & FOR_WRITER && !has_wanted_credit(receiver))
        woken &= ~(unsigned)FOR_WRITER;
    if (!woken || !receiver->open)
        return;
    completions_disarm(receiver, woken);
    if (queue->wakes_late && queue->late_count < MAX_LATE_WAKES)
        queue->late[queue->late_count++] = receiver;
    else
        wake(receiver);
}

#define for_each_member(member, queue)                    \
    for (unsigned bucket = 0; bucket < BUCKETS; bucket++) \
        list_for_each (member, (queue)->buckets[bucket], next_in_bucket)

static void break_all(struct completions *queue)
{
    queue->failed = true;
    for_each_member (member, queue)
        verbs_break(verbs_of_receiver(member));
}

static void read_event(struct completions *queue)
{
    cq_events_take(queue->events);
    queue->event_is_unread = false;
}

/* What completed just before raises no event, hence the drain. */
static void arm(struct completions *queue, enum arming wanted)
{
    if (queue->armed >= wanted)
        return;
    if (queue->event_is_unread)
        read_event(queue);
    queue->armed = wanted;
    if (ibv_req_notify_cq(queue->cq, wanted == ARMED_FOR_SOLICITED))
        break_all(queue);
    completions_drain(queue);
}

void completions_await(struct receiver *receiver, unsigned who, int64_t credit)
{
    struct completions *queue = receiver->completions;
    lock_take(&queue->lock);
    unsigned before = RELAXED(receiver->waiting);
    if (!receiver->broken && (who != FOR_SENDER || verbs_of_receiver(receiver)->sender.stalled)) {
        if (who == FOR_WRITER && (!(before & who) || credit < receiver->wanted_credit))
            receiver->wanted_credit = credit;
        set_waiting(receiver, before | who);
        queue->has_new_waiter = true;
        arm(queue, ARMED_FOR_ALL);
        if (queue->delegated && queue->unattended)
            work_schedule(&cq_watch.hand_back);
        if (who & (FOR_WRITER | FOR_SENDER) && !queue->probing) {
            queue->probing = true;
            work_schedule(&processing);
        }
    }
    lock_drop(&queue->lock);
}

void completions_sleep(struct receiver *receiver, uint64_t longest)
{
    struct timespec span = clock_timespec(longest);
    receiver->sleeping = true;
    completions_await(receiver, FOR_ZCOPY, 0);
    SYS(futex, &receiver->sleeping, FUTEX_WAIT_PRIVATE, true, &span);
}

/* A writer that waits for credit, or for the stage, has nothing in flight that could show a dead link. */
static void probe(struct completions *queue)
{
    queue->probing = false;
    for_each_member (member, queue) {
        unsigned waiting = RELAXED(member->waiting);
        if (!(waiting & FOR_SENDER || (waiting & FOR_WRITER && !has_wanted_credit(member))) || member->broken)
            continue;
        struct sender *sender = &verbs_of_receiver(member)->sender;
        queue->probing = true;
        lock_take(&sender->lock);
        if (sender->signalled == sender->completed && !sender->is_closed) {
            sender->due |= DUE_PROBE;
            sender_flush(sender);
        }
        lock_drop(&sender->lock);
    }
}

/* Returns when to look again. */
static uint64_t rearm(struct completions *queue, uint64_t now)
{
    bool spinner = queue->polled && queue->had_traffic;
    bool for_all = queue->late_count || queue->has_new_waiter || (queue->waiters ? !spinner : !queue->had_traffic);
    if (queue->delegated)
        for_all = queue->waiters;
    queue->polled = queue->had_traffic = queue->has_new_waiter = false;
    arm(queue, for_all ? ARMED_FOR_ALL : ARMED_FOR_SOLICITED);
    if (!queue->probing) {
        queue->next_probe = NEVER;
    } else if (queue->next_probe == NEVER) {
        queue->next_probe = now + PROBE_INTERVAL;
    } else if (now >= queue->next_probe) {
        probe(queue);
        queue->next_probe = queue->probing ? now + PROBE_INTERVAL : NEVER;
    }
    if (queue->delegated)
        return now + DIRECT_WAITER_INTERVAL;
    uint64_t interval = queue->adapter->limits.vendor_id == VENDOR_SOFT_IWARP ? SOFT_IWARP_INTERVAL : POLL_INTERVAL;
    return for_all ? queue->next_probe : now + (queue->waiters ? SPINNER_INTERVAL : interval);
}

/* With no other waiter, reading the event and arming can wait for this thread's next sleep, behind its reply. */
static void handle_event_directly(struct cq_watch *unused)
{
    (void)unused;
    struct completions *queue = delegated;
    lock_take(&queue->lock);
    if (queue->event_is_unread) /* this sleep began with no arming, and the next must not end at once too */
        read_event(queue);
    else
        queue->event_is_unread = true;
    queue->armed = ARMED_FOR_NOTHING;
    queue->was_answered = true;
    completions_drain(queue);
    if (queue->waiters)
        arm(queue, ARMED_FOR_ALL);
    lock_drop(&queue->lock);
}

/* Under the queue's lock. */
static bool may_delegate(struct completions *queue, uint64_t now)
{
    queue->wakes_alone = cq_waiter_was_alone() ? queue->wakes_alone + 1 : 0;
    return queue->wakes_alone >= WAKES_BEFORE_DELEGATING && !delegated && !queue->unattended &&
           now >= queue->delegate_after;
}

static void delegate(struct completions *queue)
{
    delegated = queue;
    cq_watch.fd = &queue->watch.fd;
    watch_set(&queue->watch, 0);
    cq_waiter_delegate(&cq_watch);
}

static void take_back(struct completions *queue)
{
    cq_waiter_delegate(NULL);
    delegated = NULL;
    queue->wakes_alone = 0;
    queue->delegate_after = clock_now() + DELEGATION_PAUSE;
    lock_take(&queue->lock);
    queue->delegated = false;
    if (!watch_set(&queue->watch, EPOLLIN))
        break_all(queue);
    lock_drop(&queue->lock);
}

static void process(struct completions *queue, bool after_event)
{
    uint64_t now = clock_now();
    lock_take(&queue->lock);
    if (after_event)
        queue->armed = ARMED_FOR_NOTHING;
    queue->wakes_late = true;
    completions_drain(queue);
    bool delegates = after_event && queue->late_count && may_delegate(queue, now);
    queue->delegated |= delegates;
    uint64_t next = rearm(queue, now);
    queue->wakes_late = false;
    unsigned count = queue->late_count;
    queue->late_count = 0;
    lock_drop(&queue->lock);
    if (delegates)
        delegate(queue);
    for (unsigned i = 0; i < count; i++)
        wake(queue->late[i]);
    if (next != NEVER && (!queue->poll_timer.at || next < queue->poll_timer.at))
        timer_set(&queue->poll_timer, next);
}

static void event_came(struct watch *watch, uint32_t events)
{
    (void)events;
    struct completions *queue = CONTAINER_OF(watch, struct completions, watch);
    cq_events_take(queue->events);
    process(queue, true);
}

static void poll_timer(struct timer *timer)
{
    struct completions *queue = CONTAINER_OF(timer, struct completions, poll_timer);
    if (queue == delegated && !atomic_exchange(&queue->was_answered, false))
        take_back(queue);
    process(queue, false);
}

static void end_delegation(struct work_item *work)
{
    (void)work;
    struct completions *queue = delegated;
    if (!queue)
        return;
    take_back(queue);
    process(queue, false);
}

void completions_attend(const struct receiver *receiver)
{
    if (receiver->completions == delegated)
        work_schedule(&cq_watch.hand_back);
}

static void process_all(struct work_item *work)
{
    (void)work;
    list_for_each (queue, LIST_FIRST(&queues), link.le_next)
        process(queue, false);
}

static void destroy(struct completions *queue)
{
    if (queue == delegated)
        take_back(queue);
    timer_set(&queue->poll_timer, NEVER);
    if (queue->cq)
        ibverbs.ibv_destroy_cq(queue->cq);
    cq_events_close(queue->events, &queue->watch);
    release_receives(queue->receives);
    adapter_remove_user(&queue->user);
    LIST_REMOVE(queue, link);
    free(queue);
}

static bool concerns(const struct ibv_async_event *event, const struct receiver *member)
{
    switch (event->event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return event->element.qp == verbs_of_receiver(member)->sender.qp;
    case IBV_EVENT_PORT_ERR:
        return event->element.port_num == verbs_of_receiver(member)->queue_pair.port->info.number;
    default:
        return false;
    }
}

static void adapter_changed(struct adapter_user *user, const struct ibv_async_event *event)
{
    struct completions *queue = CONTAINER_OF(user, struct completions, user);
    enum ibv_event_type type = event->event_type;
    process(queue, false);
    if (type == IBV_EVENT_SRQ_LIMIT_REACHED && queue->receives)
        watch_level(queue->receives);
    lock_take(&queue->lock);
    if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_SRQ_ERR ||
        (type == IBV_EVENT_CQ_ERR && event->element.cq == queue->cq))
        break_all(queue);
    for_each_member (member, queue)
        if (concerns(event, member))
            verbs_break(verbs_of_receiver(member));
    lock_drop(&queue->lock);
    if (queue->failed && !queue->members)
        destroy(queue);
}

static struct completions *create(struct adapter *adapter, size_t size, bool with_receives)
{
    struct completions *queue = calloc(1, sizeof *queue);
    if (!queue)
        return NULL;
    queue->adapter = adapter;
    queue->user.notify = adapter_changed;
    queue->watch.ready = event_came;
    queue->poll_timer.due = poll_timer;
    queue->next_probe = NEVER;
    queue->receives = with_receives ? share_receives(adapter) : NULL;
    LIST_INSERT_HEAD(&queues, queue, link);
    LIST_INSERT_HEAD(&adapter->users, &queue->user, link);
    /* An overrun is fatal, so every request that could complete has an entry: all the shared receives too. */
    unsigned shared = queue->receives ? queue->receives->depth : 0;
    queue->size = (unsigned)least(most(size + shared, FIRST_SIZE), least((size_t)adapter->limits.max_cqe, MAX_SIZE));
    queue->room = queue->size - shared;
    queue->events = cq_events_open(adapter->context, &queue->watch);
    if (queue->events && (queue->receives || !with_receives))
        queue->cq = cq_create(adapter->context, queue->size, queue->events);
    if (!queue->cq) {
        destroy(queue);
        return NULL;
    }
    arm(queue, ARMED_FOR_ALL);
    return queue;
}

bool completions_join(struct receiver *receiver, struct adapter *adapter, unsigned entries, bool owns_receives)
{
    struct completions *found = NULL;
    size_t total = 0;
    list_for_each (queue, LIST_FIRST(&queues), link.le_next) {
        if (queue->adapter != adapter || queue->failed || !queue->receives != owns_receives)
            continue;
        total += queue->size;
        if (queue->room >= entries)
            found = queue;
    }
    /* Their memory is pinned, so they grow with the need. */
    if (!found)
        found = create(adapter, most(2 * total, entries), !owns_receives);
    if (!found || found->room < entries)
        return false;
    found->room -= entries;
    found->members++;
    receiver->completions = found;
    return true;
}

void completions_attach(struct receiver *receiver)
{
    struct completions *queue = receiver->completions;
    lock_take(&queue->lock);
    receiver->next_in_bucket = queue->buckets[receiver->qpn % BUCKETS];
    queue->buckets[receiver->qpn % BUCKETS] = receiver;
    lock_drop(&queue->lock);
}

void completions_detach(struct receiver *receiver)
{
    struct completions *queue = receiver->completions;
    lock_take(&queue->lock);
    completions_disarm(receiver, ~0U);
    struct receiver **place = &queue->buckets[receiver->qpn % BUCKETS];
    while (*place && *place != receiver)
        place = &(*place)->next_in_bucket;
    if (*place)
        *place = receiver->next_in_bucket;
    /* Some providers drop a destroyed queue pair's completions, and its shared receives would never be replaced. */
    completions_drain(queue);
    lock_drop(&queue->lock);
}

void completions_leave(struct receiver *receiver, unsigned entries)
{
    struct completions *queue = receiver->completions;
    /* Others leave them, for the next queue pair with that number to find. */
    lock_take(&queue->lock);
    completions_drain(queue);
    lock_drop(&queue->lock);
    receiver->completions = NULL;
    queue->room += entries;
    if (!--queue->members && queue->failed)
        destroy(queue);
}

void completions_retire(void)
{
    list_for_each (queue, LIST_FIRST(&queues), link.le_next)
        destroy(queue);
}

void completions_forked(void)
{
    LIST_INIT(&queues);
    delegated = NULL;
}
