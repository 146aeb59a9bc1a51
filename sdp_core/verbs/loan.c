/* Zero-copy. The writer offers its bytes; a reader that comes in time names its buffer, the sink; the writer's adapter
 * writes there. Both stay in their calls until that is over, and register exactly the caller's bytes for that long.
 * The reader has asked for these bytes, so they may go beyond the window. */
#include "conf/conf.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/guard.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/verbs/completions.h"

enum { MAX_LOAN = 4 << 20, MAX_SLOW_LOAN = 1 << 20, LOAN_WINDOW = 2 << 20, LENT_PIECE = 1 << 20 };
enum { FIRST_COPY = 32 << 10, MAX_MISSES = 6, ROUND_TRIPS = 8 };

#define MIN_PATIENCE (200 * MICROSECOND)
#define MAX_PATIENCE (50 * MILLISECOND)
/* For all of one offer. A peer that takes longer is stopped or gone, and the channel breaks. */
#define TRANSFER_TIME SECOND
/* No further part of an offer begins after this, so that the last has time to finish. */
#define START_TIME (TRANSFER_TIME / 8)
#define SPIN_TIME (100 * MICROSECOND)
#define LONGEST_NAP (10 * MILLISECOND)

bool loans_are_on(void)
{
    return conf_settings()->zcopy_threshold && ibverbs.fork_is_safe;
}

static bool loan_is_worthwhile(const struct verbs_channel *self, size_t count)
{
    size_t threshold = channel_zcopy_threshold(&self->channel);
    /* Registering allocates, which a signal handler must not. */
    return threshold && count >= threshold && loans_are_on() && !guard_in_handler();
}

/* One step of a wait; false when it is over. It spins until SPIN_TIME after the last progress, at `since`, which is
 * enough for an adapter. Then it naps, which leaves the CPU to Soft-RoCE. */
static bool keep_waiting(struct verbs_channel *self, uint64_t since, uint64_t deadline)
{
    uint64_t now = clock_now();
    if (now - since > SPIN_TIME && now < deadline)
        completions_nap(self, least(deadline - now, LONGEST_NAP));
    completions_poll(self);
    return now < deadline && !self->broken;
}

static struct ibv_mr *pin(const struct verbs_channel *self, const void *bytes, size_t count, int access)
{
    int saved = errno;
    struct ibv_mr *region = ibverbs.ibv_reg_mr(self->domain, (void *)bytes, count, access);
    errno = saved;
    return region;
}

/* Returns the serial number that its answers will bear. */
static uint32_t offer(struct verbs_channel *self, size_t count)
{
    self->sender.offer = (uint32_t)count;
    uint32_t serial = self->sender.offers + 1;
    sender_owe(self, DUE_OFFER);
    return serial;
}

static bool await_sink(struct verbs_channel *self, uint32_t serial, struct region *sink, uint64_t deadline)
{
    struct channel *channel = &self->channel;
    uint64_t patience = least(most(ROUND_TRIPS * self->round_trip, MIN_PATIENCE), MAX_PATIENCE);
    uint64_t since = clock_now();
    for (bool waiting = true;; waiting = keep_waiting(self, since, least(since + patience, deadline))) {
        uint32_t answer = atomic_exchange(&self->inbox.answer, 0);
        if (answer == notice_of(NOTICE_SINK, serial)) {
            *sink = self->control->mailbox.sink;
            return true;
        }
        if (!waiting || answer == notice_of(NOTICE_DECLINE, serial) || guard.deferred || self->signals & SIGNAL_NEWS)
            return false;
        /* A reader that is still emptying the ring is on its way. */
        uint64_t acked = channel->out.acked;
        verbs_collect_credit(channel);
        if (channel->out.acked != acked)
            since = clock_now();
    }
}

/* Under the sender's lock. Returns how many of the `left` bytes at `from` it posted. */
static size_t post_piece(struct verbs_channel *self, struct ibv_sge from, struct region to, size_t left)
{
    struct sender *sender = &self->sender;
    struct outgoing *out = &self->channel.out;
    from.length = (uint32_t)least(least(left, LENT_PIECE), LOAN_WINDOW - least(out->end - out->acked, LOAN_WINDOW));
    if (!from.length || !sender->live || !sender_has_room(sender))
        return 0;
    sender->sent = sender->published = out->end += from.length;
    sender_write(self, from, to.address, to.key, notice_of(NOTICE_LENT, from.length),
                 from.length == left ? IBV_SEND_SIGNALED : 0);
    return from.length;
}

/* True when the reader has it all, and the adapter is done with the bytes. */
static bool fill_sink(struct verbs_channel *self, struct ibv_sge from, struct region sink, uint64_t deadline)
{
    struct channel *channel = &self->channel;
    struct sender *sender = &self->sender;
    uint32_t last_request = 0;
    uint64_t since = clock_now();
    for (size_t left = sink.size;;) {
        uint64_t acked = channel->out.acked;
        verbs_collect_credit(channel);
        lock_take(&sender->lock);
        size_t posted = post_piece(self, from, sink, left);
        last_request = posted ? sender->posted : last_request;
        bool completed = (int32_t)(sender->completed - last_request) >= 0;
        lock_drop(&sender->lock);
        from.addr += posted;
        sink.address += posted;
        left -= posted;
        if (!left && completed && channel->out.acked == channel->out.end)
            return true;
        if (channel->out.acked != acked)
            since = clock_now();
        else if (!posted && !keep_waiting(self, since, deadline))
            return false;
    }
}

/* The reader may have consumed any of the bytes that were lent from offset `first` on, so they all count as accepted,
 * and the resend needs them. A larger ring takes the place of the outgoing one. */
static void keep_for_resend(struct verbs_channel *self, const char *bytes, uint64_t first)
{
    struct channel *channel = &self->channel;
    size_t size = most(LOAN_WINDOW, channel->out_ring.size);
    struct ring spill = {pages_take(size), size};
    if (!spill.bytes) {
        lock_take(&self->completions->lock);
        self->inbox.corrupt = true;
        lock_drop(&self->completions->lock);
        return;
    }
    uint64_t at = most(channel->out.acked, channel->out.start);
    for (size_t run; at < first; at += run) {
        run = ring_run(&channel->out_ring, at, first - at);
        ring_write(&spill, at, channel->out_ring.bytes + ring_index(&channel->out_ring, at), run);
    }
    ring_write(&spill, at, bytes + (at - first), channel->out.end - at);
    channel->out_ring = self->spill = spill;
}

/* Payload in the ring ends an offer. */
static void withdraw(struct verbs_channel *self, const char *bytes, size_t count)
{
    struct channel *channel = &self->channel;
    lock_take(&self->sender.lock);
    self->sender.due &= ~(unsigned)DUE_OFFER;
    lock_drop(&self->sender.lock);
    uint64_t from = channel->out.end;
    count = least(least(count, FIRST_COPY), channel_room(channel));
    ring_write(&channel->out_ring, from, bytes, count);
    channel->out.end += count;
    verbs_publish(channel, from);
}

/* Each miss in a row has four times as much copied before the next offer. */
static void note_miss(struct verbs_channel *self)
{
    self->copy_until = self->channel.out.end + ((uint64_t)FIRST_COPY << 2 * self->missed_loans);
    if (self->missed_loans < MAX_MISSES)
        self->missed_loans++;
}

size_t verbs_lend(struct channel *channel, const void *bytes, size_t count)
{
    struct verbs_channel *self = verbs_of(channel);
    const uint64_t first = channel->out.end;
    if (first < self->copy_until || !(self->terms.peer_flags & TAKES_LOANS) || !loan_is_worthwhile(self, count) ||
        !channel_room(channel) || self->broken)
        return 0;
    count = least(count, self->link_is_fast ? MAX_LOAN : MAX_SLOW_LOAN);
    uint32_t serial = offer(self, count);
    struct ibv_mr *region = pin(self, bytes, count, 0);
    const uint64_t began = clock_now();
    size_t lent = 0;
    bool sound = true;
    for (struct region sink; sound && lent < count && loan_is_worthwhile(self, count - lent);) {
        if (!region || !await_sink(self, serial, &sink, began + START_TIME)) {
            note_miss(self);
            break;
        }
        sound =
            sink.size && sink.size <= count - lent &&
            fill_sink(self, (struct ibv_sge){(uintptr_t)bytes + lent, 0, region->lkey}, sink, began + TRANSFER_TIME);
        lent = channel->out.end - first;
        self->missed_loans = 0;
        uint64_t took = clock_now() - began;
        self->link_is_fast = took < START_TIME * lent / MAX_LOAN;
        if (took >= START_TIME)
            break;
    }
    if (!sound) {
        verbs_break(self);
        queue_pair_stop(self);
        keep_for_resend(self, bytes, first);
    } else if (lent < count) {
        withdraw(self, (const char *)bytes + lent, count - lent);
    }
    if (region)
        ibverbs.ibv_dereg_mr(region);
    channel->lent_bytes += lent;
    return channel->out.end - first;
}

/* False if the offer has gone meanwhile. With a sink of size 0 it declines. */
static bool answer_offer(struct verbs_channel *self, struct region sink)
{
    struct inbox *inbox = &self->inbox;
    lock_take(&self->completions->lock);
    bool stands = inbox->received == inbox->taken && inbox->offered >= most(sink.size, 1) && !self->broken;
    if (stands) {
        inbox->landed = 0;
        inbox->sink_room = sink.size;
        if (!sink.size)
            inbox->offered = 0;
        lock_take(&self->sender.lock);
        self->control->outbox.sink = sink;
        self->sender.answer = notice_of(sink.size ? NOTICE_SINK : NOTICE_DECLINE, inbox->offers);
        lock_drop(&self->sender.lock);
    }
    lock_drop(&self->completions->lock);
    if (stands)
        sender_owe(self, DUE_ANSWER);
    return stands;
}

static size_t await_loan(struct verbs_channel *self)
{
    struct inbox *inbox = &self->inbox;
    size_t consumed = 0;
    for (uint64_t since = clock_now(), deadline = since + TRANSFER_TIME; inbox->sink_room;) {
        size_t fresh = inbox->landed - consumed;
        if (fresh) {
            verbs_consume(self, fresh);
            consumed += fresh;
            since = clock_now();
        } else if (!keep_waiting(self, since, deadline)) {
            break;
        }
    }
    lock_take(&self->completions->lock);
    if (inbox->sink_room)
        verbs_break(self);
    inbox->sink_room = 0;
    size_t landed = inbox->landed;
    lock_drop(&self->completions->lock);
    verbs_consume(self, landed - consumed);
    if (landed && inbox->taken != self->sender.told)
        sender_owe(self, DUE_CREDIT);
    return landed;
}

size_t verbs_receive_offer(struct channel *channel, void *bytes, size_t count)
{
    struct verbs_channel *self = verbs_of(channel);
    size_t offered = ACQUIRE(self->inbox.offered);
    if (LIKELY(!offered) || self->broken)
        return 0;
    count = least(count, offered);
    struct ibv_mr *region = bytes && loan_is_worthwhile(self, count)
                                ? pin(self, bytes, count, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
                                : NULL;
    if (!region) {
        answer_offer(self, (struct region){0});
        return 0;
    }
    bool expected = answer_offer(self, (struct region){(uintptr_t)bytes, region->rkey, (uint32_t)count});
    size_t landed = expected ? await_loan(self) : 0;
    ibverbs.ibv_dereg_mr(region);
    return landed;
}
