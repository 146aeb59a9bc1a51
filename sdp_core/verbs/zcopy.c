/* Zero-copy. The writer offers its bytes; a reader that comes in time names its buffer, the target; the writer's
 * adapter writes there. Both stay in their calls until that is over, and register exactly the caller's bytes for that
 * long. The reader has asked for these bytes, so they may go beyond the window. */
#include "sdp_core/verbs/zcopy.h"

#include "conf/conf.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/verbs/completions.h"
#include "sdp_core/verbs/data.h"
#include "sdp_core/verbs/queue_pair.h"
#include "sdp_core/verbs/report.h"
#include "sdp_core/verbs/sender.h"

enum { MAX_OFFER = 4 << 20, MAX_SLOW_OFFER = 1 << 20, ZCOPY_WINDOW = 2 << 20, ZCOPY_PIECE = 1 << 20 };
enum { FIRST_COPY = 32 << 10, MAX_MISSES = 6, ROUND_TRIPS = 8 };

#define MIN_ANSWER_TIME (200 * MICROSECOND)
#define MAX_ANSWER_TIME (50 * MILLISECOND)
/* For all of one offer. A peer that takes longer is stopped or gone, and the channel breaks. */
#define TRANSFER_TIME SECOND
/* No further part of an offer begins after this, so that the last has time to finish. */
#define START_TIME (TRANSFER_TIME / 8)
#define SPIN_TIME (100 * MICROSECOND)
#define LONGEST_SLEEP (10 * MILLISECOND)

bool zcopy_is_on(void)
{
    return conf_settings()->zcopy_threshold && ibverbs.fork_is_safe;
}

static bool zcopy_is_worthwhile(const struct verbs_channel *self, size_t count)
{
    size_t threshold = path_events.zcopy_threshold(&self->channel);
    /* Registering allocates, which a signal handler must not. */
    return threshold && count >= threshold && zcopy_is_on() && !deferral_in_handler();
}

/* One step of a wait; false when it is over. It spins until SPIN_TIME after the last progress, at `since`, which is
 * enough for an adapter. Then it sleeps, which leaves the CPU to Soft-RoCE. */
static bool keep_waiting(struct verbs_channel *self, uint64_t since, uint64_t deadline)
{
    uint64_t now = clock_now();
    if (now - since > SPIN_TIME && now < deadline)
        completions_sleep(&self->receiver, least(deadline - now, LONGEST_SLEEP));
    completions_poll(&self->receiver);
    return now < deadline && !self->receiver.broken;
}

static struct ibv_mr *pin(const struct verbs_channel *self, const void *bytes, size_t count, unsigned access)
{
    int saved = errno;
    struct ibv_mr *region =
        memory_register(self->queue_pair.domain, (void *)bytes, count, access | IBV_ACCESS_RELAXED_ORDERING);
    errno = saved;
    return region;
}

/* Returns the serial number that its answers will bear. */
static uint32_t offer(struct verbs_channel *self, size_t count)
{
    self->sender.offer = (uint32_t)count;
    uint32_t serial = self->sender.offers + 1;
    sender_schedule(&self->sender, DUE_OFFER);
    return serial;
}

static bool await_target(struct zcopy *zcopy, uint32_t serial, struct region *target, uint64_t deadline)
{
    struct verbs_channel *self = verbs_of_zcopy(zcopy);
    struct channel *channel = &self->channel;
    uint64_t timeout = least(most(ROUND_TRIPS * zcopy->round_trip, MIN_ANSWER_TIME), MAX_ANSWER_TIME);
    uint64_t since = clock_now();
    for (bool waiting = true;; waiting = keep_waiting(self, since, least(since + timeout, deadline))) {
        uint32_t answer = atomic_exchange(&self->receiver.inbox.answer, 0);
        if (answer == notice_of(NOTICE_TARGET, serial)) {
            *target = self->queue_pair.control->mailbox.target;
            return true;
        }
        if (!waiting || answer == notice_of(NOTICE_DECLINE, serial) || deferral.deferred ||
            self->signals & SIGNAL_PEER_CHANGED)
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
    from.length = (uint32_t)least(least(left, ZCOPY_PIECE), ZCOPY_WINDOW - least(out->end - out->acked, ZCOPY_WINDOW));
    if (!from.length || !sender->live || !sender_has_room(sender))
        return 0;
    sender->sent = sender->published = out->end += from.length;
    sender_write(&self->sender, from, to.address, to.key, notice_of(NOTICE_WRITTEN, from.length),
                 from.length == left ? IBV_SEND_SIGNALED : 0);
    return from.length;
}

/* True when the reader has it all, and the adapter is done with the bytes. */
static bool fill_target(struct verbs_channel *self, struct ibv_sge from, struct region target, uint64_t deadline)
{
    struct channel *channel = &self->channel;
    struct sender *sender = &self->sender;
    uint32_t last_request = 0;
    uint64_t since = clock_now();
    for (size_t left = target.size;;) {
        uint64_t acked = channel->out.acked;
        verbs_collect_credit(channel);
        lock_take(&sender->lock);
        size_t posted = post_piece(self, from, target, left);
        last_request = posted ? sender->posted : last_request;
        bool completed = (int32_t)(sender->completed - last_request) >= 0;
        lock_drop(&sender->lock);
        from.addr += posted;
        target.address += posted;
        left -= posted;
        if (!left && completed && channel->out.acked == channel->out.end)
            return true;
        if (channel->out.acked != acked)
            since = clock_now();
        else if (!posted && !keep_waiting(self, since, deadline))
            return false;
    }
}

/* The reader may have consumed any of the bytes that were written from offset `first` on, so they all count as
 * accepted, and the resend needs them. A larger ring takes the place of the outgoing one. */
static void keep_for_resend(struct zcopy *zcopy, const char *bytes, uint64_t first)
{
    struct verbs_channel *self = verbs_of_zcopy(zcopy);
    struct channel *channel = &self->channel;
    size_t size = most(ZCOPY_WINDOW, channel->out_ring.size);
    struct ring spill = {pages_take(size), size};
    if (!spill.bytes) {
        lock_take(&self->receiver.completions->lock);
        self->receiver.inbox.corrupt = true;
        lock_drop(&self->receiver.completions->lock);
        return;
    }
    uint64_t at = most(channel->out.acked, channel->out.start);
    for (size_t run; at < first; at += run) {
        run = ring_run(&channel->out_ring, at, first - at);
        ring_write(&spill, at, channel->out_ring.bytes + ring_index(&channel->out_ring, at), run);
    }
    ring_write(&spill, at, bytes + (at - first), channel->out.end - at);
    channel->out_ring = zcopy->spill = spill;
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
static void note_miss(struct zcopy *zcopy)
{
    zcopy->copy_until = verbs_of_zcopy(zcopy)->channel.out.end + ((uint64_t)FIRST_COPY << 2 * zcopy->misses);
    if (zcopy->misses < MAX_MISSES)
        zcopy->misses++;
}

size_t zcopy_send(struct channel *channel, const void *bytes, size_t count)
{
    struct verbs_channel *self = verbs_of(channel);
    const uint64_t first = channel->out.end;
    if (first < self->zcopy.copy_until || !self->zcopy.peer_accepts || !zcopy_is_worthwhile(self, count) ||
        !channel_room(channel) || self->receiver.broken)
        return 0;
    count = least(count, self->zcopy.link_is_fast ? MAX_OFFER : MAX_SLOW_OFFER);
    uint32_t serial = offer(self, count);
    struct ibv_mr *region = pin(self, bytes, count, 0);
    const uint64_t began = clock_now();
    size_t written = 0;
    bool sound = true;
    for (struct region target; sound && written < count && zcopy_is_worthwhile(self, count - written);) {
        if (!region || !await_target(&self->zcopy, serial, &target, began + START_TIME)) {
            note_miss(&self->zcopy);
            break;
        }
        sound = target.size && target.size <= count - written &&
                fill_target(self, (struct ibv_sge){(uintptr_t)bytes + written, 0, region->lkey}, target,
                            began + TRANSFER_TIME);
        written = channel->out.end - first;
        self->zcopy.misses = 0;
        uint64_t took = clock_now() - began;
        self->zcopy.link_is_fast = took < START_TIME * written / MAX_OFFER;
        if (took >= START_TIME)
            break;
    }
    if (!sound) {
        verbs_break(self);
        queue_pair_stop(&self->queue_pair);
        keep_for_resend(&self->zcopy, bytes, first);
    } else if (written < count) {
        withdraw(self, (const char *)bytes + written, count - written);
    }
    if (region)
        ibverbs.ibv_dereg_mr(region);
    channel->zero_copied += written;
    return channel->out.end - first;
}

/* False if the offer has gone meanwhile. With a target of size 0 it declines. */
static bool answer_offer(struct verbs_channel *self, struct region target)
{
    struct inbox *inbox = &self->receiver.inbox;
    lock_take(&self->receiver.completions->lock);
    bool stands = inbox->received == inbox->taken && inbox->offered >= most(target.size, 1) && !self->receiver.broken;
    if (stands) {
        inbox->landed = 0;
        inbox->target_room = target.size;
        if (!target.size)
            inbox->offered = 0;
        lock_take(&self->sender.lock);
        self->queue_pair.control->outbox.target = target;
        self->sender.answer = notice_of(target.size ? NOTICE_TARGET : NOTICE_DECLINE, inbox->offers);
        lock_drop(&self->sender.lock);
    }
    lock_drop(&self->receiver.completions->lock);
    if (stands)
        sender_schedule(&self->sender, DUE_ANSWER);
    return stands;
}

static size_t await_writes(struct verbs_channel *self)
{
    struct inbox *inbox = &self->receiver.inbox;
    size_t consumed = 0;
    for (uint64_t since = clock_now(), deadline = since + TRANSFER_TIME; inbox->target_room;) {
        size_t fresh = inbox->landed - consumed;
        if (fresh) {
            verbs_consume(self, fresh);
            consumed += fresh;
            since = clock_now();
        } else if (!keep_waiting(self, since, deadline)) {
            break;
        }
    }
    lock_take(&self->receiver.completions->lock);
    if (inbox->target_room)
        verbs_break(self);
    inbox->target_room = 0;
    size_t landed = inbox->landed;
    lock_drop(&self->receiver.completions->lock);
    verbs_consume(self, landed - consumed);
    if (landed && inbox->taken != self->sender.credit_sent)
        sender_schedule(&self->sender, DUE_CREDIT);
    return landed;
}

size_t zcopy_receive(struct channel *channel, void *bytes, size_t count)
{
    struct verbs_channel *self = verbs_of(channel);
    size_t offered = ACQUIRE(self->receiver.inbox.offered);
    if (LIKELY(!offered) || self->receiver.broken)
        return 0;
    count = least(count, offered);
    struct ibv_mr *region = bytes && zcopy_is_worthwhile(self, count)
                                ? pin(self, bytes, count, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)
                                : NULL;
    if (!region) {
        answer_offer(self, (struct region){0});
        return 0;
    }
    bool expected = answer_offer(self, (struct region){(uintptr_t)bytes, region->rkey, (uint32_t)count});
    size_t landed = expected ? await_writes(self) : 0;
    ibverbs.ibv_dereg_mr(region);
    return landed;
}
