#include "sdp_core/verbs/bulk.h"

#include "sdp_core/base/clock.h"
#include "sdp_core/verbs/budget.h"
#include "sdp_core/verbs/completions.h"
#include "sdp_core/verbs/sender.h"

#define COUNTING_TIME SECOND
#define ENDING_TIME (10 * MILLISECOND)
/* A writer that waits for the stage for this much of the counting time would be faster on TCP. */
#define MOST_STAGE_TIME (COUNTING_TIME / 4)

/* A completion announces what is in a ring, so the order of its bytes does not matter. */
static void register_ring(struct blocking_call *call)
{
    struct verbs_channel *self = CONTAINER_OF(call, struct verbs_channel, bulk.pinning);
    struct ibv_pd *domain = self->queue_pair.domain;
    struct ring in = self->channel.in_ring;
    if (self->bulk.pins_in)
        self->bulk.in = memory_register(domain, in.bytes, in.size,
                                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_RELAXED_ORDERING);
    else /* not by channel.out_ring, which a failing zero-copy send may be replacing */
        self->bulk.out = memory_register(domain, in.bytes + in.size, in.size, IBV_ACCESS_RELAXED_ORDERING);
}

static void unpin(struct ibv_mr **region)
{
    if (!*region)
        return;
    budget_refund_ring((*region)->length);
    ibverbs.ibv_dereg_mr(*region);
    *region = NULL;
}

static void answer_writer(struct verbs_channel *self)
{
    struct bulk *bulk = &self->bulk;
    lock_take(&self->sender.lock);
    self->queue_pair.control->outbox.ring = bulk->in ? region_of(bulk->in) : (struct region){0};
    lock_drop(&self->sender.lock);
    sender_schedule(&self->sender, DUE_RING);
}

struct count {
    size_t crowded, waiting;
    uint64_t stage_time;
    bool has_left_ring;
};

static struct count read_count(struct sender *sender)
{
    lock_take(&sender->lock);
    struct count count = {sender->crowded, sender->published - sender->sent, sender->stage_time,
                          !sender->is_direct && !(sender->due & DUE_STAGED) &&
                              !sender_is_in_flight(sender, sender->staged_request)};
    lock_drop(&sender->lock);
    return count;
}

static void time_is_up(struct timer *timer);

static void enter(struct verbs_channel *self, enum bulk_state state)
{
    struct bulk *bulk = &self->bulk;
    lock_take(&self->sender.lock);
    self->sender.crowded = self->sender.stage_time = 0;
    lock_drop(&self->sender.lock);
    if (state == BULK_NONE || state == BULK_REFUSED)
        unpin(&bulk->out);
    bulk->state = state;
    bulk->counting_since = clock_now();
    bulk->timer.due = time_is_up;
    uint64_t due = bulk->counting_since + (state == BULK_ENDING ? ENDING_TIME : COUNTING_TIME);
    timer_set(&bulk->timer, state == BULK_NONE || state == BULK_ASKED ? NEVER : due);
}

static void ask_reader(struct verbs_channel *self)
{
    enter(self, self->bulk.out ? BULK_ASKED : BULK_REFUSED);
    if (self->bulk.out)
        sender_schedule(&self->sender, DUE_RING_WANTED);
}

static void ring_is_registered(struct blocking_call *call)
{
    struct verbs_channel *self = CONTAINER_OF(call, struct verbs_channel, bulk.pinning);
    if (!(self->bulk.pins_in ? self->bulk.in : self->bulk.out))
        budget_refund_ring(self->channel.in_ring.size);
    if (self->state == CHANNEL_OPEN && !self->receiver.broken)
        (self->bulk.pins_in ? answer_writer : ask_reader)(self);
    work_schedule(&self->work);
}

/* False if the budget has no room. */
static bool begin_pinning(struct verbs_channel *self, bool in)
{
    if (!budget_charge_ring(self->channel.in_ring.size))
        return false;
    self->bulk.pins_in = in;
    self->bulk.pinning =
        (struct blocking_call){register_ring, ring_is_registered, .needs_no_fork = !ibverbs.fork_is_safe};
    blocking_begin(&self->bulk.pinning);
    return true;
}

static void take_answer(struct verbs_channel *self, struct region ring)
{
    if (ring.size != self->bulk.out->length) {
        enter(self, BULK_REFUSED);
        return;
    }
    enter(self, BULK_DIRECT);
    lock_take(&self->sender.lock);
    self->sender.peer_ring = ring;
    self->sender.ring_key = self->bulk.out->lkey;
    lock_drop(&self->sender.lock);
    sender_schedule(&self->sender, DUE_DIRECT);
}

static void time_is_up(struct timer *timer)
{
    struct verbs_channel *self = CONTAINER_OF(timer, struct verbs_channel, bulk.timer);
    enum bulk_state state = self->bulk.state;
    if (self->state != CHANNEL_OPEN || self->receiver.broken)
        return;
    completions_poll(&self->receiver);
    struct count count = read_count(&self->sender);
    bool is_bulk = count.crowded >= BULK_SIZE;
    if (state == BULK_DIRECT) {
        enter(self, is_bulk ? BULK_DIRECT : BULK_ENDING);
        if (!is_bulk)
            sender_schedule(&self->sender, DUE_STAGED);
    } else if (state == BULK_ENDING && !count.has_left_ring) {
        enter(self, BULK_ENDING);
    } else if (state == BULK_REFUSED && count.stage_time >= MOST_STAGE_TIME) {
        enter(self, BULK_NONE);
        path_events.give_way(&self->channel, REASON_RESOURCES);
    } else {
        enter(self, BULK_NONE);
    }
}

static void consider_asking(struct verbs_channel *self)
{
    struct count count = read_count(&self->sender);
    if (count.crowded < BULK_SIZE)
        return;
    bool is_recent = clock_now() - self->bulk.counting_since <= COUNTING_TIME;
    if (!is_recent && count.waiting < BULK_SIZE / 2)
        enter(self, BULK_NONE);
    else if (!begin_pinning(self, false))
        enter(self, BULK_REFUSED);
}

void bulk_process(struct verbs_channel *self)
{
    struct inbox *inbox = &self->receiver.inbox;
    struct bulk *bulk = &self->bulk;
    if (self->receiver.broken || bulk->pinning.is_pending)
        return;
    lock_take(&self->receiver.completions->lock);
    bool is_wanted = inbox->ring_is_wanted, owes_answer = inbox->owes_ring, has_answer = inbox->has_ring;
    inbox->owes_ring = inbox->has_ring = false;
    lock_drop(&self->receiver.completions->lock);
    if (!is_wanted)
        unpin(&bulk->in);
    else if (owes_answer && (bulk->in || !begin_pinning(self, true)))
        answer_writer(self);
    if (bulk->state == BULK_ASKED && has_answer)
        take_answer(self, self->queue_pair.control->mailbox.ring);
    else if (bulk->state == BULK_NONE && !bulk->pinning.is_pending)
        consider_asking(self);
}

void bulk_end(struct verbs_channel *self)
{
    timer_set(&self->bulk.timer, NEVER);
    unpin(&self->bulk.in);
    unpin(&self->bulk.out);
    self->bulk.state = BULK_NONE;
}
