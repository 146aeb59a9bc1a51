/* The hot path. A message is one RDMA write into the peer's ring, whose notice also carries our credit. */
#include "sdp_core/verbs/completions.h"

/* After BURST messages that the peer has not answered, less than MERGE_SIZE waits while the queue is busy. */
enum { BURST = 8, MERGE_SIZE = 16 << 10, POLL_BATCH = 16, MOST_REQUESTS_AT_ONCE = 3 };

#define ALWAYS_INLINE inline __attribute__((always_inline))

ALWAYS_INLINE bool sender_has_room(const struct sender *sender)
{
    return sender->posted - sender->completed + MOST_REQUESTS_AT_ONCE <= sender->depth;
}

ALWAYS_INLINE void sender_submit(struct verbs_channel *self, struct ibv_send_wr *request, unsigned flags)
{
    struct sender *sender = &self->sender;
    uint32_t number = ++sender->posted;
    /* Adapters free send slots only when a later completion is polled. */
    if (UNLIKELY(flags & IBV_SEND_SIGNALED || number - sender->signalled >= sender->depth / 2)) {
        flags |= IBV_SEND_SIGNALED;
        sender->signalled = number;
    }
    request->wr_id = request->opcode == IBV_WR_RDMA_READ ? number | ID_READ_BACK : number;
    request->send_flags = flags;
    struct ibv_send_wr *refused;
    int error = ibv_post_send(sender->qp, request, &refused);
    if (UNLIKELY(error)) {
        if (error == EACCES)
            verbs_forbid();
        sender->live = false;
        verbs_break(self);
    }
}

ALWAYS_INLINE void sender_write(struct verbs_channel *self, struct ibv_sge from, uint64_t to, uint32_t key,
                                uint32_t notice, unsigned flags)
{
    struct sender *sender = &self->sender;
    struct ibv_send_wr *request = &sender->request;
    unsigned in_line = from.length - 1 < sender->inline_size ? IBV_SEND_INLINE : 0;
    sender->piece = from;
    request->num_sge = from.length != 0;
    request->wr.rdma.remote_addr = to;
    request->wr.rdma.rkey = key;
    request->imm_data = notice;
    if (LIKELY(!sender->by_sends)) {
        sender_submit(self, request, flags | in_line);
        return;
    }
    if (from.length)
        sender_submit(self, request, in_line);
    sender_post_as_send(self, notice, flags);
}

static ALWAYS_INLINE void post_payload(struct verbs_channel *self, size_t length, unsigned burst)
{
    struct sender *sender = &self->sender;
    size_t index = ring_index(&self->channel.out_ring, sender->sent);
    uint64_t told = RELAXED(sender->told);
    size_t credit = least(ACQUIRE(self->inbox.taken) - told, MAX_RIDING_CREDIT);
    RELEASE(sender->told, told + credit);
    RELEASE(sender->burst, burst + 1);
    sender->sent += length;
    struct ibv_sge from = {(uintptr_t)self->channel.out_ring.bytes + index, (uint32_t)length, sender->local_key};
    sender_write(self, from, sender->peer.address + index, sender->peer.key, notice_of_payload(length, credit),
                 burst + 1 >= BURST ? IBV_SEND_SIGNALED : 0);
}

void sender_flush(struct verbs_channel *self)
{
    struct sender *sender = &self->sender;
    while (sender->live && sender_has_room(sender)) {
        size_t pending = sender->published - sender->sent;
        unsigned burst = RELAXED(sender->burst);
        if (pending) {
            if (burst >= BURST && pending < MERGE_SIZE && sender->signalled != sender->completed && !sender->due)
                break;
            post_payload(self, ring_run(&self->channel.out_ring, sender->sent, least(pending, MAX_PIECE)), burst);
        } else if (sender->due) {
            enum due next = sender->due & -sender->due;
            sender->due &= ~next;
            sender_post_due(self, next);
        } else {
            break;
        }
    }
    RELEASE(sender->stalled, sender->live && (sender->due || sender->published != sender->sent));
}

static void complete_send(struct verbs_channel *self, uint64_t id)
{
    struct sender *sender = &self->sender;
    lock_take(&sender->lock);
    sender->completed = (uint32_t)id;
    bool confirms = id & ID_READ_BACK && self->control->read_back.at == sender->frozen_at &&
                    self->control->read_back.check == ~sender->frozen_at && !self->control->read_back.sealed;
    if (RELAXED(sender->stalled))
        sender_flush(self);
    else if (sender->completed == sender->posted)
        RELEASE(sender->burst, 0);
    if (!RELAXED(sender->stalled))
        completions_disarm(self, FOR_SENDER);
    lock_drop(&sender->lock);
    if (id & ID_READ_BACK)
        completions_disarm(self, FOR_READ_BACK);
    if (confirms) {
        self->frozen = true;
        verbs_report(self);
    }
}

static ALWAYS_INLINE void receive_notice(struct verbs_channel *self, uint32_t notice)
{
    unsigned audience = inbox_accept(&self->inbox, &self->control->mailbox, self->channel.in_ring.size, notice);
    if (!(notice & NOTICE_CONTROL))
        RELEASE(self->sender.burst, 0);
    if (UNLIKELY(audience & (RELAXED(self->waiting) | FOR_CONTROL)))
        completions_tell(self, audience);
}

static void complete_other(struct verbs_channel *self, const struct ibv_wc *done)
{
    if (done->status != IBV_WC_SUCCESS || done->wr_id == ID_SHARED_RECEIVE) {
        verbs_break(self);
    } else if (done->wr_id & ID_OWN_RECEIVE) {
        unsigned slot = done->wr_id % NOTICE_SLOTS;
        receive_notice(self, self->control->notices_in[slot]);
        if (!queue_pair_post_receive(self, slot))
            verbs_break(self);
    } else {
        complete_send(self, done->wr_id);
    }
}

static ALWAYS_INLINE void drain(struct completions *queue)
{
    struct ibv_wc batch[POLL_BATCH];
    int count;
    do {
        count = ibv_poll_cq(queue->cq, POLL_BATCH, batch);
        for (const struct ibv_wc *done = batch; done < batch + count; done++) {
            queue->had_traffic = true;
            bool shared = done->wr_id == ID_SHARED_RECEIVE;
            if (shared && UNLIKELY(++queue->receives_used == REPOST_BATCH))
                completions_replace_receives(queue);
            struct verbs_channel *self = queue->buckets[done->qp_num % BUCKETS];
            while (self && UNLIKELY(self->qpn != done->qp_num))
                self = self->next_in_bucket;
            if (UNLIKELY(!self || RELAXED(self->broken)))
                continue;
            if (LIKELY(shared && done->status == IBV_WC_SUCCESS && done->opcode == IBV_WC_RECV_RDMA_WITH_IMM))
                receive_notice(self, done->imm_data);
            else
                complete_other(self, done);
        }
    } while (UNLIKELY(count == POLL_BATCH));
}

void completions_drain(struct completions *queue)
{
    drain(queue);
}

/* If another thread is polling, it delivers ours too. */
static void poll_completions(struct completions *queue)
{
    if (UNLIKELY(!lock_try(&queue->lock)))
        return;
    queue->polled = true;
    drain(queue);
    lock_drop(&queue->lock);
}

/* Drops the sender's lock. What stays behind goes out on a completion, even if the program never calls again. */
static void flush_and_unlock(struct verbs_channel *self)
{
    sender_flush(self);
    lock_drop(&self->sender.lock);
    if (!RELAXED(self->sender.stalled))
        return;
    poll_completions(self->completions);
    if (RELAXED(self->sender.stalled) && !(RELAXED(self->waiting) & FOR_SENDER))
        completions_await(self, FOR_SENDER, 0);
}

void sender_owe(struct verbs_channel *self, unsigned due)
{
    lock_take(&self->sender.lock);
    self->sender.due |= due;
    flush_and_unlock(self);
}

void verbs_publish(struct channel *channel, uint64_t from)
{
    struct verbs_channel *self = verbs_of(channel);
    struct sender *sender = &self->sender;
    size_t length = channel->out.end - from;
    lock_take(&sender->lock);
    sender->published = channel->out.end;
    unsigned burst = RELAXED(sender->burst);
    if (LIKELY(from == sender->sent && burst < BURST && length - 1 < ring_run(&channel->out_ring, from, MAX_PIECE) &&
               sender->live && sender_has_room(sender))) {
        post_payload(self, length, burst);
        lock_drop(&sender->lock);
    } else {
        flush_and_unlock(self);
    }
}

void verbs_collect_credit(struct channel *channel)
{
    struct verbs_channel *self = verbs_of(channel);
    poll_completions(self->completions);
    uint64_t credited = ACQUIRE(self->inbox.credited);
    if (UNLIKELY(credited > channel->out.end - channel->out.start))
        verbs_break(self);
    else if (credited || ACQUIRE(self->inbox.peer_at_start))
        channel->out.acked = channel->out.start + credited;
}

static ALWAYS_INLINE size_t unread(const struct verbs_channel *self)
{
    return ACQUIRE(self->inbox.received) - RELAXED(self->inbox.taken);
}

/* Read this before `unread`: an offer that is withdrawn has left bytes in the ring. */
static ALWAYS_INLINE size_t offered(const struct verbs_channel *self)
{
    size_t count = ACQUIRE(self->inbox.offered);
    return UNLIKELY(count) && !RELAXED(self->broken) ? count : 0;
}

size_t verbs_readable(struct channel *channel)
{
    struct verbs_channel *self = verbs_of(channel);
    poll_completions(self->completions);
    size_t promised = offered(self), ready = unread(self);
    return ready ? ready : promised;
}

ALWAYS_INLINE void verbs_consume(struct verbs_channel *self, size_t count)
{
    uint64_t taken = RELAXED(self->inbox.taken) + count;
    self->channel.in.consumed += count;
    RELEASE(self->inbox.taken, taken);
    if (UNLIKELY(taken - RELAXED(self->sender.told) >= self->credit_step))
        sender_owe(self, DUE_CREDIT);
}

static ALWAYS_INLINE size_t take_from_ring(struct verbs_channel *self, void *bytes, size_t count)
{
    count = least(count, unread(self));
    if (count && bytes)
        ring_read(&self->channel.in_ring, self->channel.in.consumed, bytes, count);
    verbs_consume(self, count);
    return count;
}

static size_t take_offered(struct verbs_channel *self, char *bytes, size_t count)
{
    size_t copied = take_from_ring(self, bytes, count);
    if (copied && !(bytes && loan_is_worthwhile(self, count - copied)))
        return copied;
    char *rest = bytes ? bytes + copied : NULL;
    size_t borrowed = verbs_borrow(self, rest, count - copied);
    return copied + (borrowed ? borrowed : take_from_ring(self, rest, count - copied));
}

size_t verbs_take(struct channel *channel, void *bytes, size_t count)
{
    struct verbs_channel *self = verbs_of(channel);
    if (unread(self) < count) {
        poll_completions(self->completions);
        if (UNLIKELY(offered(self)))
            return take_offered(self, bytes, count);
    } else if (UNLIKELY(!count && !self->announced_start)) {
        self->announced_start = true;
        sender_owe(self, DUE_CREDIT);
    }
    return take_from_ring(self, bytes, count);
}

size_t verbs_peek(struct channel *channel, void *bytes, size_t count, size_t skip)
{
    struct verbs_channel *self = verbs_of(channel);
    poll_completions(self->completions);
    if (offered(self) && !unread(self))
        verbs_borrow(self, NULL, 0);
    size_t ready = unread(self);
    count = least(count, ready - least(skip, ready));
    if (count && bytes)
        ring_read(&channel->in_ring, channel->in.consumed + skip, bytes, count);
    return count;
}
