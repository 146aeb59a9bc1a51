/* Zero-copy. The writer offers its bytes; a reader that comes in time names parts of its buffer, the targets; the
 * writer's adapter writes there. Both stay in their calls until that is over. Each registers the caller's bytes a chunk
 * at a time, while earlier chunks are on the wire. The reader has asked for these bytes, so they may go beyond the
 * window. */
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

enum { MAX_OFFER = 4 << 20, MAX_SLOW_OFFER = 1 << 20, ZCOPY_WINDOW = 2 << 20, CHUNK = 512 << 10 };
enum { FIRST_COPY = 32 << 10, MAX_MISSES = 6, ROUND_TRIPS = 8 };

#define MIN_ANSWER_TIME (200 * MICROSECOND)
#define MAX_ANSWER_TIME (50 * MILLISECOND)
/* For all of one offer. A peer that takes longer is stopped or gone, and the channel breaks. */
#define TRANSFER_TIME SECOND
/* No further part of an offer begins after this, so that the last has time to finish. */
#define START_TIME (TRANSFER_TIME / 8)
#define SPIN_TIME (100 * MICROSECOND)
#define LONGEST_SLEEP (10 * MILLISECOND)

/* A caller's buffer. Chunks are registered and deregistered in order. */
struct buffer {
    const char *bytes;
    size_t count; /* lowered if a chunk cannot be registered */
    unsigned access, pinned, unpinned;
    struct ibv_mr *chunks[TARGETS];
};

struct offer {
    struct buffer source;
    uint32_t last_requests[TARGETS]; /* that read each chunk */
    uint32_t serial, targets;        /* how many are taken */
    struct region target;            /* what is left of the last */
    size_t count, written;
    uint64_t began;
};

bool zcopy_is_on(void)
{
    return conf_settings()->zcopy_threshold && ibverbs.fork_is_safe;
}

static bool allows(size_t threshold, size_t count)
{
    /* Registering allocates, which a signal handler must not. */
    return threshold && count >= (threshold == SETTING_AUTO ? LEAST_AUTO_ZCOPY : threshold) && zcopy_is_on() &&
           !deferral_in_handler();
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

/* NULL if no further chunk is wanted now, or it fails. */
static const struct ibv_mr *pin_next(const struct verbs_channel *self, struct buffer *buffer)
{
    size_t offset = (size_t)buffer->pinned * CHUNK;
    if (offset >= buffer->count || buffer->pinned - buffer->unpinned == TARGETS)
        return NULL;
    int saved = errno;
    struct ibv_mr *chunk =
        memory_register(self->queue_pair.domain, (char *)buffer->bytes + offset, least(buffer->count - offset, CHUNK),
                        buffer->access | IBV_ACCESS_RELAXED_ORDERING);
    errno = saved;
    if (chunk)
        buffer->chunks[buffer->pinned++ % TARGETS] = chunk;
    else
        buffer->count = offset;
    return chunk;
}

static void unpin_oldest(struct buffer *buffer)
{
    ibverbs.ibv_dereg_mr(buffer->chunks[buffer->unpinned++ % TARGETS]);
}

static bool oldest_ends_by(const struct buffer *buffer, size_t offset)
{
    return buffer->unpinned < buffer->pinned && least(((size_t)buffer->unpinned + 1) * CHUNK, buffer->count) <= offset;
}

static void unpin_all(struct buffer *buffer)
{
    while (buffer->unpinned < buffer->pinned)
        unpin_oldest(buffer);
}

static void make_offer(struct verbs_channel *self, struct offer *offer)
{
    RELEASE(self->receiver.inbox.answer, 0);
    self->sender.offer = (uint32_t)offer->count;
    offer->serial = self->sender.offers + 1;
    sender_schedule(&self->sender, DUE_OFFER);
    pin_next(self, &offer->source);
    offer->began = clock_now();
}

/* Takes the reader's next target, if it has named one. One that makes no sense breaks the channel. */
static bool take_target(struct verbs_channel *self, struct offer *offer)
{
    uint32_t answer = ACQUIRE(self->receiver.inbox.answer);
    if (answer >> TARGET_BITS != notice_of_answer(NOTICE_TARGET, offer->serial, 0) >> TARGET_BITS ||
        answer == notice_of_answer(NOTICE_TARGET, offer->serial, offer->targets))
        return false;
    struct region target = self->queue_pair.control->mailbox.targets[offer->targets++ % TARGETS];
    if (!target.size || target.size > offer->count - offer->written)
        verbs_break(self);
    else
        offer->target = target;
    self->zcopy.misses = 0;
    return true;
}

static bool post_piece(struct verbs_channel *self, struct offer *offer)
{
    struct sender *sender = &self->sender;
    struct outgoing *out = &self->channel.out;
    size_t chunk = offer->written / CHUNK, room = ZCOPY_WINDOW - FIRST_COPY;
    size_t in_chunk = least((chunk + 1) * CHUNK, offer->source.count) - offer->written;
    uint32_t length = (uint32_t)least(least(offer->target.size, in_chunk), room - least(out->end - out->acked, room));
    if (!length || chunk >= offer->source.pinned)
        return false;
    lock_take(&sender->lock);
    bool posts = sender->live && sender_has_room(sender);
    if (posts) {
        struct ibv_sge from = {(uintptr_t)offer->source.bytes + offer->written, length,
                               offer->source.chunks[chunk % TARGETS]->lkey};
        sender->sent = sender->published = out->end += length;
        sender_write(sender, from, offer->target.address, offer->target.key, notice_of(NOTICE_WRITTEN, length),
                     IBV_SEND_SIGNALED);
        offer->last_requests[chunk % TARGETS] = sender->posted;
        offer->written += length;
        offer->target.address += length;
        offer->target.size -= length;
    }
    lock_drop(&sender->lock);
    return posts;
}

static bool has_completed(struct sender *sender, uint32_t request)
{
    lock_take(&sender->lock);
    bool completed = (int32_t)(sender->completed - request) >= 0;
    lock_drop(&sender->lock);
    return completed;
}

/* Deregisters a chunk that the adapter is done with. */
static bool unpin_sent(struct verbs_channel *self, struct offer *offer)
{
    bool is_sent = oldest_ends_by(&offer->source, offer->written) &&
                   has_completed(&self->sender, offer->last_requests[offer->source.unpinned % TARGETS]);
    if (is_sent)
        unpin_oldest(&offer->source);
    return is_sent;
}

static bool has_fresh_credit(struct channel *channel)
{
    uint64_t acked = channel->out.acked;
    verbs_collect_credit(channel);
    return channel->out.acked != acked;
}

/* When to stop waiting for a target. A reader that has not yet acknowledged the last one is still in its call. */
static uint64_t answer_deadline(const struct verbs_channel *self, const struct offer *offer, uint64_t since)
{
    if (RELAXED(self->receiver.inbox.answer) == notice_of_answer(NOTICE_DECLINE, offer->serial, 0) ||
        deferral.deferred || self->signals & SIGNAL_PEER_CHANGED)
        return 0;
    if (offer->written && self->channel.out.acked != self->channel.out.end)
        return offer->began + START_TIME;
    uint64_t timeout = least(most(ROUND_TRIPS * self->zcopy.round_trip, MIN_ANSWER_TIME), MAX_ANSWER_TIME);
    return least(since + timeout, offer->began + START_TIME);
}

/* False if the reader has failed to name a target. */
static bool post_all(struct verbs_channel *self, struct offer *offer)
{
    for (uint64_t since = offer->began; offer->written < offer->source.count && !self->receiver.broken;) {
        if (!offer->target.size && offer->written && clock_now() - offer->began >= START_TIME)
            return true;
        /* After a miss, registering ahead is likely to be in vain. */
        if (has_fresh_credit(&self->channel) ||
            (offer->target.size ? post_piece(self, offer) : take_target(self, offer)) ||
            (!self->zcopy.misses && pin_next(self, &offer->source)) || unpin_sent(self, offer)) {
            since = clock_now();
        } else if (offer->target.size) {
            if (offer->written < offer->source.count && !keep_waiting(self, since, offer->began + TRANSFER_TIME))
                verbs_break(self);
        } else if (!keep_waiting(self, since, answer_deadline(self, offer, since)) && !take_target(self, offer)) {
            return false;
        }
    }
    return offer->written;
}

/* True when the reader has all that was written, up to the offset `end`, and the adapter is done with it. */
static bool await_delivery(struct verbs_channel *self, struct offer *offer, uint64_t end)
{
    uint32_t last_request = offer->last_requests[(offer->written - 1) / CHUNK % TARGETS];
    for (uint64_t since = clock_now();;) {
        if (has_fresh_credit(&self->channel) || unpin_sent(self, offer))
            since = clock_now();
        else if (self->channel.out.acked >= end && has_completed(&self->sender, last_request))
            return true;
        else if (!keep_waiting(self, since, offer->began + TRANSFER_TIME))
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

/* The other process is known by its host and the server's port. */
static uint64_t peer_number(const struct queue_pair *queue_pair)
{
    const union address *peer = &queue_pair->peer;
    uint32_t host = peer->any.sa_family == AF_INET ? peer->v4.sin_addr.s_addr : peer->v6.sin6_addr.s6_addr32[3];
    return (uint64_t)host << 16 | address_port(queue_pair->role == ROLE_SERVER ? &queue_pair->local : peer);
}

/* The stream asks again for what is left of a send, which keeps the way that it began with. */
static bool is_chosen(struct verbs_channel *self, size_t count)
{
    struct zcopy *zcopy = &self->zcopy;
    size_t threshold = path_events.zcopy_threshold(&self->channel);
    if (!zcopy->peer_accepts || !allows(threshold, count))
        return false;
    if (threshold != SETTING_AUTO)
        return true;
    if (zcopy->send_ends != self->channel.out.end + count) {
        zcopy->send_ends = self->channel.out.end + count;
        zcopy->is_chosen =
            zcopy_choose(&zcopy->choice, peer_number(&self->queue_pair), count, self->channel.window, clock_now());
    }
    return zcopy->is_chosen;
}

size_t zcopy_send(struct channel *channel, const void *bytes, size_t count)
{
    struct verbs_channel *self = verbs_of(channel);
    const uint64_t first = channel->out.end;
    if (!is_chosen(self, count) || first < self->zcopy.copy_until || !channel_room(channel) || self->receiver.broken)
        return 0;
    count = least(count, self->zcopy.link_is_fast ? MAX_OFFER : MAX_SLOW_OFFER);
    struct offer offer = {.source = {.bytes = bytes, .count = count}, .count = count};
    make_offer(self, &offer);
    if (!post_all(self, &offer))
        note_miss(&self->zcopy);
    /* A reader that has named a target has emptied the ring. */
    size_t rest =
        least(least(count - offer.written, FIRST_COPY), offer.written ? channel->window : channel_room(channel));
    if (rest)
        withdraw(self, (const char *)bytes + offer.written, rest);
    if (offer.written && !await_delivery(self, &offer, first + offer.written)) {
        verbs_break(self);
        queue_pair_stop(&self->queue_pair);
        keep_for_resend(&self->zcopy, bytes, first);
    }
    if (offer.written)
        self->zcopy.link_is_fast = clock_now() - offer.began < START_TIME * offer.written / MAX_OFFER;
    unpin_all(&offer.source);
    channel->zero_copied += offer.written;
    return channel->out.end - first;
}

/* Names the chunk as the next target of the offer that has this serial number, or with NULL declines. False if the
 * offer has gone meanwhile. */
static bool answer_offer(struct verbs_channel *self, uint32_t serial, const struct ibv_mr *chunk)
{
    struct inbox *inbox = &self->receiver.inbox;
    lock_take(&self->receiver.completions->lock);
    bool stands = !self->receiver.broken && inbox_answer(inbox, serial, chunk ? (uint32_t)chunk->length : 0);
    if (stands) {
        lock_take(&self->sender.lock);
        if (chunk)
            self->queue_pair.control->outbox.targets[(inbox->targets - 1) % TARGETS] =
                (struct region){(uintptr_t)chunk->addr, chunk->rkey, (uint32_t)chunk->length};
        self->sender.answer = chunk ? notice_of_answer(NOTICE_TARGET, serial, inbox->targets)
                                    : notice_of_answer(NOTICE_DECLINE, serial, 0);
        lock_drop(&self->sender.lock);
    }
    lock_drop(&self->receiver.completions->lock);
    return stands;
}

static bool name_next_target(struct verbs_channel *self, uint32_t serial, struct buffer *buffer)
{
    const struct ibv_mr *chunk = pin_next(self, buffer);
    if (chunk && answer_offer(self, serial, chunk))
        return true;
    if (chunk)
        buffer->count = (size_t)((const char *)chunk->addr - buffer->bytes);
    return false;
}

/* An answer costs a round trip, so it names all the targets that can be registered in that time. */
static bool name_targets(struct verbs_channel *self, uint32_t serial, struct buffer *buffer)
{
    uint64_t until = clock_now() + self->zcopy.round_trip;
    if (!name_next_target(self, serial, buffer))
        return false;
    while (clock_now() < until && name_next_target(self, serial, buffer))
        continue;
    sender_schedule(&self->sender, DUE_ANSWER);
    return true;
}

/* The writer waits for the credit, however few the bytes. */
static size_t consume_landed(struct verbs_channel *self)
{
    const struct inbox *inbox = &self->receiver.inbox;
    uint64_t landed_at = ACQUIRE(inbox->landed_at), taken = RELAXED(inbox->taken);
    if (landed_at <= taken)
        return 0;
    verbs_consume(self, landed_at - taken);
    if (landed_at != RELAXED(self->sender.credit_sent))
        sender_schedule(&self->sender, DUE_CREDIT);
    return landed_at - taken;
}

static size_t await_writes(struct verbs_channel *self, uint32_t serial, struct buffer *buffer)
{
    struct inbox *inbox = &self->receiver.inbox;
    size_t landed = 0;
    for (uint64_t since = clock_now(), deadline = since + TRANSFER_TIME;;) {
        size_t fresh = consume_landed(self);
        landed += fresh;
        if (fresh || (RELAXED(inbox->offered) && name_targets(self, serial, buffer))) {
            since = clock_now();
            completions_poll(&self->receiver);
        } else if (oldest_ends_by(buffer, landed)) {
            unpin_oldest(buffer);
        } else if (!inbox->target_room || !keep_waiting(self, since, deadline)) {
            break;
        }
    }
    lock_take(&self->receiver.completions->lock);
    if (inbox->target_room)
        verbs_break(self);
    inbox->target_room = 0;
    lock_drop(&self->receiver.completions->lock);
    return landed + consume_landed(self);
}

size_t zcopy_receive(struct channel *channel, void *bytes, size_t count)
{
    struct verbs_channel *self = verbs_of(channel);
    const struct inbox *inbox = &self->receiver.inbox;
    if (LIKELY(!ACQUIRE(inbox->offered)))
        return 0;
    lock_take(&self->receiver.completions->lock);
    uint32_t serial = inbox->offers;
    struct buffer buffer = {bytes, least(count, inbox->offered),
                            .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE};
    bool is_next = inbox->received == inbox->taken && !self->receiver.broken;
    lock_drop(&self->receiver.completions->lock);
    if (!is_next)
        return 0;
    size_t landed = 0;
    if (bytes && allows(path_events.zcopy_threshold(channel), count) && name_targets(self, serial, &buffer))
        landed = await_writes(self, serial, &buffer);
    else if (answer_offer(self, serial, NULL))
        sender_schedule(&self->sender, DUE_ANSWER);
    unpin_all(&buffer);
    return landed;
}
