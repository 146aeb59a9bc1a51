/* The send queue: what goes out when, and what is signalled. Only data.c's short cut posts without it. */
#include "sdp_core/verbs/completions.h"

enum { MERGE_SIZE = 16 << 10, MOST_REQUESTS_AT_ONCE = 3 };

bool sender_has_room(const struct sender *sender)
{
    return sender->posted - sender->completed + MOST_REQUESTS_AT_ONCE <= sender->depth;
}

void sender_start(struct sender *sender, const struct region *peer)
{
    sender->live = true;
    sender->peer = *peer;
    sender->quick_piece.lkey = sender->local_key;
    sender->quick = (struct ibv_send_wr){.sg_list = &sender->quick_piece,
                                         .num_sge = 1,
                                         .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                                         .send_flags = IBV_SEND_INLINE,
                                         .wr.rdma.rkey = peer->key};
}

void sender_stop(struct sender *sender)
{
    sender->live = false;
    sender->stalled = false;
    sender->quick_until = sender->posted;
}

void sender_fail(struct verbs_channel *self, int error)
{
    if (error == EACCES)
        verbs_forbid();
    sender_stop(&self->sender);
    verbs_break(self);
}

void sender_submit(struct verbs_channel *self, struct ibv_send_wr *request, unsigned flags)
{
    struct sender *sender = &self->sender;
    uint32_t number = ++sender->posted;
    /* Adapters free send slots only when a later completion is polled. */
    if (UNLIKELY(flags & IBV_SEND_SIGNALED || number - sender->signalled >= sender->depth / 2)) {
        flags |= IBV_SEND_SIGNALED;
        sender->signalled = number;
    }
    request->wr_id |= number;
    request->send_flags = flags;
    int error = ibv_post_send(sender->qp, request, &sender->refused);
    if (UNLIKELY(error))
        sender_fail(self, error);
}

void sender_write(struct verbs_channel *self, struct ibv_sge from, uint64_t to, uint32_t key, uint32_t notice,
                  unsigned flags)
{
    struct sender *sender = &self->sender;
    unsigned in_line = from.length - 1 < sender->inline_size ? IBV_SEND_INLINE : 0;
    struct ibv_send_wr request = {.sg_list = &from,
                                  .num_sge = from.length != 0,
                                  .opcode = sender->by_sends ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM,
                                  .imm_data = notice,
                                  .wr.rdma = {to, key}};
    if (!sender->by_sends) {
        sender_submit(self, &request, flags | in_line);
        return;
    }
    if (from.length)
        sender_submit(self, &request, in_line);
    sender_post_as_send(self, notice, flags);
}

static void post_payload(struct verbs_channel *self, size_t length, unsigned burst)
{
    struct sender *sender = &self->sender;
    size_t index = ring_index(&self->channel.out_ring, sender->sent);
    RELEASE(sender->burst, burst + 1);
    sender->sent += length;
    struct ibv_sge from = {(uintptr_t)self->channel.out_ring.bytes + index, (uint32_t)length, sender->local_key};
    sender_write(self, from, sender->peer.address + index, sender->peer.key, sender_notice_with_credit(self, length),
                 burst + 1 >= BURST ? IBV_SEND_SIGNALED : 0);
}

/* How many messages can go with no look at the queue: they need no signal, and find a slot. */
static uint32_t quick_allowance(const struct sender *sender)
{
    if (!sender->live || sender->by_sends || RELAXED(sender->stalled) || !sender_has_room(sender))
        return 0;
    uint32_t before_signal = sender->depth / 2 - 1 - (sender->posted - sender->signalled);
    return (uint32_t)least(before_signal, sender->depth - (sender->posted - sender->completed));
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
    sender->quick_until = sender->posted + quick_allowance(sender);
}

void sender_complete(struct verbs_channel *self, uint64_t id)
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
    if (RELAXED(self->waiting) & FOR_ZCOPY)
        completions_notify(self, FOR_ZCOPY);
    if (id & ID_READ_BACK)
        completions_disarm(self, FOR_READ_BACK);
    if (confirms) {
        self->frozen = true;
        verbs_report(self);
    }
}

/* What stays behind goes out on a completion, even if the program never calls again. */
void sender_flush_and_unlock(struct verbs_channel *self)
{
    sender_flush(self);
    lock_drop(&self->sender.lock);
    if (!RELAXED(self->sender.stalled))
        return;
    completions_poll(self);
    if (RELAXED(self->sender.stalled) && !(RELAXED(self->waiting) & FOR_SENDER))
        completions_await(self, FOR_SENDER, 0);
}

void sender_schedule(struct verbs_channel *self, unsigned due)
{
    lock_take(&self->sender.lock);
    self->sender.due |= due;
    sender_flush_and_unlock(self);
}

static bool is_in_flight(const struct sender *sender, uint32_t request)
{
    return request - sender->completed - 1 < sender->posted - sender->completed;
}

bool verbs_confirm_delivery(struct channel *channel)
{
    struct verbs_channel *self = verbs_of(channel);
    struct sender *sender = &self->sender;
    completions_poll(self);
    lock_take(&sender->lock);
    bool pending = sender->due & DUE_IDLE || (sender->said_idle && is_in_flight(sender, sender->idle_request));
    bool confirmed = !pending && sender->said_idle && sender->idle_at == channel->out.end;
    /* Bytes that the stream still holds back have not been published. */
    bool asks = !pending && !confirmed && sender->published == channel->out.end;
    lock_drop(&sender->lock);
    if (asks)
        sender_schedule(self, DUE_IDLE);
    return confirmed;
}
