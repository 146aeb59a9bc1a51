/* The hot path. A message is one RDMA write into the peer's stage or ring, whose notice also carries our credit. */
#include "sdp_core/verbs/data.h"

#include "sdp_core/base/clock.h"
#include "sdp_core/path/quick.h"
#include "sdp_core/verbs/completions.h"
#include "sdp_core/verbs/report.h"
#include "sdp_core/verbs/sender.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NEVER_INLINE __attribute__((noinline))

/* The completion queue keeps the order of arrival, so the times at which it is polled do too. */
static NEVER_INLINE void stamp_arrival(struct verbs_channel *self, uint32_t notice)
{
    if (notice & NOTICE_CONTROL)
        return;
    RELEASE(self->receiver.stamp_offset, UINT64_MAX);
    RELEASE(self->receiver.stamp, clock_now());
}

/* The hot path passes only the channel to its rare cases. A pointer to a part would have to be kept across calls. */

static NEVER_INLINE void notify(struct verbs_channel *self, unsigned wakes)
{
    completions_notify(&self->receiver, wakes);
}

static NEVER_INLINE void fail_to_post(struct verbs_channel *self, int error)
{
    sender_fail(&self->sender, error);
}

static ALWAYS_INLINE void receive_notice(struct verbs_channel *self, uint32_t notice)
{
    if (UNLIKELY(RELAXED(self->receiver.inbox.received) == RELAXED(self->receiver.stamp_offset)))
        stamp_arrival(self, notice);
    unsigned wakes = inbox_accept(&self->receiver.inbox, &self->queue_pair.control->mailbox,
                                  self->queue_pair.control->stage_in, &self->channel.in_ring, notice);
    if (!(notice & NOTICE_CONTROL))
        RELEASE(self->sender.burst, 0);
    if (UNLIKELY(wakes & (RELAXED(self->receiver.waiting) | FOR_CONTROL | FOR_SENDER | FOR_PATH)))
        notify(self, wakes);
}

static void complete_other(struct verbs_channel *self, const struct ibv_wc *done)
{
    if (done->status != IBV_WC_SUCCESS || done->wr_id == ID_SHARED_RECEIVE) {
        verbs_break(self);
    } else if (done->wr_id & ID_OWN_RECEIVE) {
        unsigned slot = done->wr_id % NOTICE_SLOTS;
        receive_notice(self, self->queue_pair.control->notices_in[slot]);
        if (completions_post_own_receive(&self->receiver, slot))
            sender_note_replaced_receive(&self->sender);
        else
            verbs_break(self);
    } else {
        sender_complete(&self->sender, done->wr_id);
    }
}

static ALWAYS_INLINE bool is_immediate(const struct ibv_wc *done)
{
    return done->status == IBV_WC_SUCCESS && done->opcode == IBV_WC_RECV_RDMA_WITH_IMM &&
           done->wr_id == ID_SHARED_RECEIVE;
}

static ALWAYS_INLINE void count_shared_receive(struct completions *queue)
{
    if (UNLIKELY(++queue->receives_used == REPOST_BATCH))
        completions_replace_receives(queue);
}

static void deliver(struct completions *queue, const struct ibv_wc *done)
{
    queue->had_traffic = true;
    if (done->wr_id == ID_SHARED_RECEIVE)
        count_shared_receive(queue);
    struct receiver *found = queue->buckets[done->qp_num % BUCKETS];
    while (found && found->qpn != done->qp_num)
        found = found->next_in_bucket;
    if (!found || RELAXED(found->failed))
        return;
    struct verbs_channel *self = verbs_of_receiver(found);
    if (is_immediate(done))
        receive_notice(self, done->imm_data);
    else
        complete_other(self, done);
}

/* Delivers the `count` that were just polled, and all that follow. */
static NEVER_INLINE void deliver_batches(struct completions *queue, int count)
{
    for (;; count = ibv_poll_cq(queue->cq, POLL_BATCH, queue->batch)) {
        for (int i = 0; i < count; i++)
            deliver(queue, &queue->batch[i]);
        if (count < POLL_BATCH)
            return;
    }
}

void completions_drain(struct completions *queue)
{
    deliver_batches(queue, ibv_poll_cq(queue->cq, POLL_BATCH, queue->batch));
}

static ALWAYS_INLINE void poll_queue(struct verbs_channel *self)
{
    struct completions *queue = self->receiver.completions;
    if (UNLIKELY(!lock_try(&queue->lock)))
        return;
    queue->polled = true;
    int count = ibv_poll_cq(queue->cq, POLL_BATCH, queue->batch);
    if (LIKELY(count == 1 && queue->batch->qp_num == self->receiver.qpn && is_immediate(queue->batch) &&
               !RELAXED(self->receiver.broken) && !(queue->batch->imm_data & NOTICE_CONTROL))) {
        uint32_t notice = queue->batch->imm_data;
        queue->had_traffic = true;
        receive_notice(self, notice);
        count_shared_receive(queue);
    } else if (count) {
        deliver_batches(queue, count);
    }
    lock_drop(&queue->lock);
}

void completions_poll(struct receiver *receiver)
{
    poll_queue(verbs_of_receiver(receiver));
}

/* Whether these bytes of the ring can go as the prepared request. */
static ALWAYS_INLINE bool fits_quick_request(const struct verbs_channel *self, size_t index, size_t length)
{
    return length - 1 < self->sender.inline_size && index + length <= self->channel.out_ring.size;
}

/* The ring's last `length` bytes, which fit. */
static ALWAYS_INLINE void post_quickly(struct verbs_channel *self, size_t index, size_t length)
{
    struct sender *sender = &self->sender;
    lock_take(&sender->lock);
    uint64_t end = sender->published = self->channel.out.end;
    unsigned burst = RELAXED(sender->burst) + 1;
    if (UNLIKELY((int32_t)(sender->quick_until - sender->posted) <= 0 || burst >= BURST || end > sender->quick_end)) {
        sender_flush_and_unlock(&self->sender);
        return;
    }
    RELEASE(sender->burst, burst);
    sender->sent = end;
    sender->quick_piece.addr = (uintptr_t)self->channel.out_ring.bytes + index;
    sender->quick_piece.length = (uint32_t)length;
    sender->quick.wr_id = ++sender->posted;
    sender->quick.wr.rdma.remote_addr = sender->quick_base + end - length;
    sender->quick.imm_data = sender_notice_with_credit(&self->sender, length);
    int error = ibv_post_send(sender->qp, &sender->quick, &sender->refused);
    if (UNLIKELY(error))
        fail_to_post(self, error);
    lock_drop(&sender->lock);
}

void verbs_publish(struct channel *channel, uint64_t from)
{
    struct verbs_channel *self = verbs_of(channel);
    size_t length = channel->out.end - from, index = ring_index(&channel->out_ring, from);
    if (fits_quick_request(self, index, length)) {
        post_quickly(self, index, length);
        return;
    }
    lock_take(&self->sender.lock);
    self->sender.published = channel->out.end;
    sender_flush_and_unlock(&self->sender);
}

ssize_t verbs_send_tiny(int fd, void *bytes, size_t count, int flags, struct direction *direction, slow_call *slow)
{
    struct channel *channel;
    if (UNLIKELY(!bytes || !(channel = quick_enter(direction, fd))))
        return quick_send(fd, bytes, count, flags, direction, slow);
    struct verbs_channel *self = verbs_of(channel);
    size_t index = ring_index(&channel->out_ring, channel->out.end);
    if (UNLIKELY(channel->path->transport != TRANSPORT_VERBS || !fits_quick_request(self, index, count) ||
                 !quick_may_send(channel, count))) {
        quick_give_up(direction);
        return quick_send(fd, bytes, count, flags, direction, slow);
    }
    channel->out.end += count;
    memcpy(channel->out_ring.bytes + index, bytes, count);
    post_quickly(self, index, count);
    return quick_leave(direction, count);
}

void verbs_collect_credit(struct channel *channel)
{
    struct verbs_channel *self = verbs_of(channel);
    poll_queue(self);
    uint64_t credited = ACQUIRE(self->receiver.inbox.credited);
    if (UNLIKELY(credited > channel->out.end - channel->out.start))
        verbs_break(self);
    else
        channel->out.acked = channel->out.start + credited;
}

static ALWAYS_INLINE size_t unread(const struct verbs_channel *self)
{
    return ACQUIRE(self->receiver.inbox.received) - RELAXED(self->receiver.inbox.taken);
}

size_t verbs_readable(struct channel *channel)
{
    struct verbs_channel *self = verbs_of(channel);
    poll_queue(self);
    return unread(self);
}

ALWAYS_INLINE void verbs_consume(struct verbs_channel *self, size_t count)
{
    uint64_t taken = RELAXED(self->receiver.inbox.taken) + count;
    self->channel.in.consumed += count;
    RELEASE(self->receiver.inbox.taken, taken);
    if (UNLIKELY(taken - RELAXED(self->sender.credit_sent) >= self->credit_step))
        sender_schedule(&self->sender, DUE_CREDIT);
}

size_t verbs_take(struct channel *channel, void *bytes, size_t count)
{
    struct verbs_channel *self = verbs_of(channel);
    if (unread(self) < count)
        poll_queue(self);
    count = least(count, unread(self));
    if (count && bytes)
        ring_read(&channel->in_ring, channel->in.consumed, bytes, count);
    verbs_consume(self, count);
    return count;
}

/* Bytes that lie in one run of the ring. */
ssize_t verbs_receive_tiny(int fd, void *bytes, size_t count, int flags, struct direction *direction, slow_call *slow)
{
    struct channel *channel;
    if (UNLIKELY(!bytes || !(channel = quick_enter(direction, fd))))
        return slow(fd, bytes, count, flags);
    /* Only a failure needs these again, so they need no saved register. */
    volatile int kept_fd = fd, kept_flags = flags;
    slow_call *volatile kept_slow = slow;
    struct verbs_channel *self = verbs_of(channel);
    if (LIKELY(channel->path->transport == TRANSPORT_VERBS)) {
        if (unread(self) < count)
            poll_queue(self);
        size_t length = least(count, unread(self)), index = ring_index(&channel->in_ring, channel->in.consumed);
        if (LIKELY(length && index + length <= channel->in_ring.size)) {
            memcpy(bytes, channel->in_ring.bytes + index, length);
            verbs_consume(self, length);
            return quick_leave(direction, length);
        }
    }
    quick_give_up(direction);
    return kept_slow(kept_fd, bytes, count, kept_flags);
}

size_t verbs_peek(struct channel *channel, void *bytes, size_t count, size_t skip)
{
    struct verbs_channel *self = verbs_of(channel);
    poll_queue(self);
    size_t ready = unread(self);
    count = least(count, ready - least(skip, ready));
    if (count && bytes)
        ring_read(&channel->in_ring, channel->in.consumed + skip, bytes, count);
    return count;
}
