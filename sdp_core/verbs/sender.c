/* The send queue: what goes out when, and what is signalled. Only data.c's short cut posts without it. */
#include "sdp_core/verbs/sender.h"

#include "sdp_core/base/clock.h"
#include "sdp_core/verbs/bulk.h"
#include "sdp_core/verbs/completions.h"
#include "sdp_core/verbs/report.h"

enum { MERGE_SIZE = 16 << 10, MOST_REQUESTS_AT_ONCE = 3 };

/* A send that finds no receive ends an iWARP link, so each end reports the receives that it has replaced. A report uses
 * one too. It goes before all else, so that no more than are reserved can follow the peer's last. */
enum { REPORT_STEP = NOTICE_SLOTS / 4, RESERVED_RECEIVES = NOTICE_SLOTS / REPORT_STEP + 2 };

static bool has_slots(const struct sender *sender)
{
    return sender->posted - sender->completed + MOST_REQUESTS_AT_ONCE <= sender->depth;
}

static uint32_t receives_in_use(const struct sender *sender)
{
    return sender->notices - ACQUIRE(verbs_of_sender(sender)->receiver.inbox.replaced);
}

bool sender_has_room(const struct sender *sender)
{
    return has_slots(sender) && receives_in_use(sender) < NOTICE_SLOTS - RESERVED_RECEIVES;
}

void sender_start(struct sender *sender, const struct region *peer_control)
{
    sender->live = true;
    sender->peer_control = *peer_control;
    sender->quick = (struct ibv_send_wr){.sg_list = &sender->quick_piece,
                                         .num_sge = 1,
                                         .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                                         .send_flags = IBV_SEND_INLINE};
}

void sender_stop(struct sender *sender)
{
    sender->live = false;
    sender->stalled = false;
    sender->quick_until = sender->posted;
}

void sender_fail(struct sender *sender, int error)
{
    if (error == EACCES)
        verbs_forbidden = true;
    sender_stop(sender);
    verbs_break(verbs_of_sender(sender));
}

static void submit(struct sender *sender, struct ibv_send_wr *request, unsigned flags)
{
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
        sender_fail(sender, error);
}

static void post_as_send(struct sender *sender, uint32_t notice, unsigned flags)
{
    uint32_t *slot = &verbs_of_sender(sender)->queue_pair.control->notices_out[sender->posted % NOTICE_SLOTS];
    *slot = notice;
    struct ibv_sge piece = {(uintptr_t)slot, sizeof *slot, sender->control_key};
    struct ibv_send_wr request = {.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
    if (sender->inline_size >= sizeof *slot)
        flags |= IBV_SEND_INLINE;
    /* The peer's program is not polling, so its service thread must replace them. */
    if (++sender->notices % REPORT_STEP == 0 && receives_in_use(sender) > NOTICE_SLOTS / 2)
        flags |= IBV_SEND_SOLICITED;
    submit(sender, &request, flags);
}

void sender_write(struct sender *sender, struct ibv_sge from, uint64_t to, uint32_t key, uint32_t notice,
                  unsigned flags)
{
    unsigned in_line = from.length - 1 < sender->inline_size ? IBV_SEND_INLINE : 0;
    struct ibv_send_wr request = {.sg_list = &from,
                                  .num_sge = from.length != 0,
                                  .opcode = sender->by_sends ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_WRITE_WITH_IMM,
                                  .imm_data = notice,
                                  .wr.rdma = {to, key}};
    if (!sender->by_sends) {
        submit(sender, &request, flags | in_line);
        return;
    }
    if (from.length)
        submit(sender, &request, in_line);
    post_as_send(sender, notice, flags);
}

static struct ibv_sge local_piece(const struct sender *sender, const void *bytes, size_t size)
{
    return (struct ibv_sge){(uintptr_t)bytes, (uint32_t)size, sender->control_key};
}

/* Where a member of our outbox lies in the peer's mailbox. */
static uint64_t peer_address(const struct sender *sender, const void *member)
{
    const struct verbs_channel *self = verbs_of_sender(sender);
    size_t offset = (size_t)((const char *)member - (const char *)&self->queue_pair.control->outbox);
    return sender->peer_control.address + offset;
}

static void post_with(struct sender *sender, const void *member, size_t size, uint32_t notice, unsigned flags)
{
    sender_write(sender, local_piece(sender, member, size), peer_address(sender, member), sender->peer_control.key,
                 notice, flags);
}

static void post_notice(struct sender *sender, uint32_t notice, unsigned flags)
{
    post_with(sender, &verbs_of_sender(sender)->queue_pair.control->outbox, 0, notice, flags);
}

/* These need no receive at the peer, and so none of its CPU. */
static void post_without_notice(struct sender *sender, enum ibv_wr_opcode opcode, struct ibv_sge piece, unsigned flags)
{
    struct verbs_channel *self = verbs_of_sender(sender);
    struct ibv_send_wr request = {
        .wr_id = piece.addr == (uintptr_t)&self->queue_pair.control->read_back ? ID_READ_BACK : 0,
        .sg_list = &piece,
        .num_sge = piece.length != 0,
        .opcode = opcode,
        .wr.rdma = {peer_address(sender, &self->queue_pair.control->outbox.freeze), sender->peer_control.key},
    };
    submit(sender, &request, flags);
}

static void post_control(struct sender *sender, enum control_message message)
{
    struct control_block *control = verbs_of_sender(sender)->queue_pair.control;
    if (message == CONTROL_AT) {
        post_without_notice(sender, IBV_WR_RDMA_WRITE,
                            local_piece(sender, &control->outbox.freeze, offsetof(struct freeze, sealed)), 0);
        post_without_notice(sender, IBV_WR_RDMA_READ,
                            local_piece(sender, &control->read_back, sizeof control->read_back), IBV_SEND_SIGNALED);
    }
    post_with(sender, &control->outbox.start, message == CONTROL_START ? sizeof control->outbox.start : 0,
              notice_of(NOTICE_MESSAGE, message), IBV_SEND_SOLICITED);
}

static void post_credit(struct sender *sender)
{
    uint64_t taken = ACQUIRE(verbs_of_sender(sender)->receiver.inbox.taken),
             fresh = taken - RELAXED(sender->credit_sent);
    RELEASE(sender->credit_sent, taken);
    post_notice(sender, notice_of(NOTICE_CREDIT, fresh), 0);
}

/* On iWARP a send completes once the local TCP has it. Only a read behind it shows that it has arrived. */
static void post_idle(struct sender *sender)
{
    struct verbs_channel *self = verbs_of_sender(sender);
    struct control_block *control = self->queue_pair.control;
    post_notice(sender, notice_of(NOTICE_IDLE, 0), IBV_SEND_SOLICITED | IBV_SEND_SIGNALED);
    if (self->queue_pair.port->info.fabric == FABRIC_IWARP)
        post_without_notice(sender, IBV_WR_RDMA_READ,
                            local_piece(sender, &control->discarded, sizeof control->discarded), IBV_SEND_SIGNALED);
    sender->said_idle = sender->idle_is_in_flight = true;
    sender->idle_request = sender->posted;
    sender->idle_at = sender->sent;
}

static void post_due(struct sender *sender, enum due due)
{
    const struct mailbox *outbox = &verbs_of_sender(sender)->queue_pair.control->outbox;
    switch (due) {
    case DUE_HELLO:
        post_with(sender, &outbox->hello, sizeof outbox->hello, notice_of(NOTICE_HELLO, 0), IBV_SEND_SOLICITED);
        break;
    case DUE_VERDICT:
        post_notice(sender, notice_of(NOTICE_VERDICT, sender->verdict), IBV_SEND_SOLICITED);
        break;
    case DUE_CREDIT:
        post_credit(sender);
        break;
    case DUE_ANSWER:
        post_with(sender, outbox->targets, sizeof outbox->targets, sender->answer, 0);
        break;
    case DUE_OFFER:
        sender->offers++;
        post_notice(sender, notice_of(NOTICE_OFFER, sender->offer), 0);
        break;
    case DUE_IDLE:
        post_idle(sender);
        break;
    case DUE_PROBE:
        post_without_notice(sender, IBV_WR_RDMA_WRITE, local_piece(sender, NULL, 0), IBV_SEND_SIGNALED);
        break;
    case DUE_STAGE_FULL:
        sender->stage_full_at = sender->sent;
        sender->stage_awaited_since = clock_now();
        post_notice(sender, notice_of(NOTICE_STAGE_FULL, 0), IBV_SEND_SOLICITED);
        break;
    case DUE_STAGE_FREE:
        post_notice(sender, notice_of(NOTICE_STAGE_FREE, 0), IBV_SEND_SOLICITED);
        break;
    case DUE_RING_WANTED:
        post_notice(sender, notice_of(NOTICE_RING_WANTED, 0), IBV_SEND_SOLICITED);
        break;
    case DUE_RING:
        post_with(sender, &outbox->ring, sizeof outbox->ring, notice_of(NOTICE_RING, 0), IBV_SEND_SOLICITED);
        break;
    case DUE_DIRECT:
        sender->is_direct = true;
        post_notice(sender, notice_of(NOTICE_DIRECT, 1), 0);
        break;
    case DUE_STAGED:
        sender->is_direct = false;
        post_notice(sender, notice_of(NOTICE_DIRECT, 0), IBV_SEND_SOLICITED | IBV_SEND_SIGNALED);
        sender->staged_request = sender->posted;
        break;
    case DUE_BYE:
        post_notice(sender, notice_of(NOTICE_BYE, sender->parks), IBV_SEND_SOLICITED | IBV_SEND_SIGNALED);
        break;
    case DUE_CLAIM:
        post_with(sender, &outbox->claim, sizeof outbox->claim, notice_of(NOTICE_CLAIM, sender->generation),
                  IBV_SEND_SOLICITED);
        break;
    case DUE_ACCEPT:
        post_notice(sender, notice_of(NOTICE_ACCEPT, sender->generation), IBV_SEND_SOLICITED);
        break;
    default:
        post_control(sender, due / DUE_FIRST_CONTROL);
    }
}

/* Where the next bytes go at the peer, and how many of them can in one piece. */
static struct region destination(const struct sender *sender)
{
    const struct verbs_channel *self = verbs_of_sender(sender);
    if (sender->is_direct) {
        size_t index = sender->sent & (sender->peer_ring.size - 1);
        return (struct region){sender->peer_ring.address + index, sender->peer_ring.key,
                               sender->peer_ring.size - (uint32_t)index};
    }
    uint64_t has_left = most(sender->start + ACQUIRE(self->receiver.inbox.credited), sender->stage_free_at);
    size_t place = (sender->sent - sender->start) % STAGE_SIZE;
    size_t room = STAGE_SIZE - least(sender->sent - has_left, STAGE_SIZE);
    return (struct region){sender->peer_control.address + offsetof(struct control_block, stage_in) + place,
                           sender->peer_control.key, (uint32_t)least(room, STAGE_SIZE - place)};
}

/* Our stage mirrors the peer's, so a place in it is free when the same place there is. */
static struct ibv_sge source(struct sender *sender, size_t length)
{
    struct verbs_channel *self = verbs_of_sender(sender);
    const struct ring *ring = &self->channel.out_ring;
    if (sender->is_direct)
        return (struct ibv_sge){(uintptr_t)ring->bytes + ring_index(ring, sender->sent), (uint32_t)length,
                                sender->ring_key};
    char *place = self->queue_pair.control->stage_out + (sender->sent - sender->start) % STAGE_SIZE;
    ring_read(ring, sender->sent, place, length);
    return local_piece(sender, place, length);
}

static void count_bulk(struct sender *sender, size_t length)
{
    struct verbs_channel *self = verbs_of_sender(sender);
    if (sender->published - sender->start - RELAXED(self->receiver.inbox.credited) <= STAGE_SIZE / 2)
        return;
    bool was_bulk = sender->crowded >= BULK_SIZE;
    /* What waits counts at once, so that one large send is enough. */
    sender->crowded = most(sender->crowded + length, sender->published - sender->sent);
    if (!was_bulk && sender->crowded >= BULK_SIZE && !sender->is_direct)
        work_schedule(&self->work);
}

static void post_payload(struct sender *sender, struct region to, size_t length, unsigned burst)
{
    struct ibv_sge from = source(sender, length);
    count_bulk(sender, length);
    RELEASE(sender->burst, burst + 1);
    sender->sent += length;
    sender_write(sender, from, to.address, to.key, sender_notice_with_credit(sender, length),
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

static void prepare_quick_request(struct sender *sender)
{
    struct region to = destination(sender);
    sender->quick_until = sender->posted + quick_allowance(sender);
    sender->quick_base = to.address - sender->sent;
    sender->quick_end = sender->sent + to.size;
    sender->quick.wr.rdma.rkey = to.key;
}

void sender_flush(struct sender *sender)
{
    if (sender->unreported >= REPORT_STEP && sender->live && has_slots(sender) &&
        receives_in_use(sender) < NOTICE_SLOTS) {
        post_notice(sender, notice_of(NOTICE_POSTED, sender->unreported), 0);
        sender->unreported = 0;
    }
    while (sender->live && sender_has_room(sender)) {
        size_t pending = sender->published - sender->sent;
        unsigned burst = RELAXED(sender->burst);
        struct region to = destination(sender);
        if (pending && !to.size && !sender->awaits_stage) {
            sender->awaits_stage = true;
            sender->due |= DUE_STAGE_FULL;
        }
        unsigned due = pending ? sender->due & ~(unsigned)DUE_BEHIND_ALL_PAYLOAD : sender->due;
        if (pending && to.size) {
            if (burst >= BURST && pending < MERGE_SIZE && sender->signalled != sender->completed && !sender->due)
                break;
            post_payload(sender, to, least(least(pending, MAX_PIECE), to.size), burst);
        } else if (due) {
            enum due next = due & -due;
            sender->due &= ~next;
            post_due(sender, next);
        } else {
            break;
        }
    }
    bool has_more = sender->due || sender->published != sender->sent || sender->unreported >= REPORT_STEP;
    RELEASE(sender->stalled, sender->live && has_more);
    prepare_quick_request(sender);
}

void sender_complete(struct sender *sender, uint64_t id)
{
    struct verbs_channel *self = verbs_of_sender(sender);
    lock_take(&sender->lock);
    /* Soft-iWARP completes a read when it is answered, which can be after later requests have completed. */
    if (sender_is_in_flight(sender, (uint32_t)id))
        sender->completed = (uint32_t)id;
    sender->idle_is_in_flight &= (uint32_t)id != sender->idle_request;
    bool confirms =
        id & ID_READ_BACK && !self->receiver.broken && self->queue_pair.control->read_back.at == sender->frozen_at &&
        self->queue_pair.control->read_back.check == ~sender->frozen_at && !self->queue_pair.control->read_back.sealed;
    if (RELAXED(sender->stalled))
        sender_flush(sender);
    else if (sender->completed == sender->posted)
        RELEASE(sender->burst, 0);
    if (!RELAXED(sender->stalled))
        completions_disarm(&self->receiver, FOR_SENDER);
    if (sender->is_closed && sender->completed == sender->posted)
        work_schedule(&self->work);
    lock_drop(&sender->lock);
    if (RELAXED(self->receiver.waiting) & FOR_ZCOPY)
        completions_notify(&self->receiver, FOR_ZCOPY);
    if (id & ID_READ_BACK)
        completions_disarm(&self->receiver, FOR_READ_BACK);
    if (confirms) {
        self->receiver.frozen = true;
        verbs_report(self);
    }
}

void sender_resume(struct sender *sender)
{
    struct receiver *receiver = &verbs_of_sender(sender)->receiver;
    lock_take(&sender->lock);
    if (receiver->inbox.stage_is_full && !sender->is_closed)
        sender->due |= DUE_STAGE_FREE;
    if (receiver->inbox.stage_is_free && sender->awaits_stage && !(sender->due & DUE_STAGE_FULL)) {
        sender->stage_time += clock_now() - sender->stage_awaited_since;
        sender->stage_free_at = sender->stage_full_at;
        sender->awaits_stage = false;
    }
    receiver->inbox.stage_is_full = receiver->inbox.stage_is_free = false;
    sender_flush(sender);
    if (!RELAXED(sender->stalled))
        completions_disarm(receiver, FOR_SENDER);
    else if (!(RELAXED(receiver->waiting) & FOR_SENDER)) /* arming needs the lock that the caller holds */
        work_schedule(&verbs_of_sender(sender)->work);
    lock_drop(&sender->lock);
}

void sender_note_replaced_receive(struct sender *sender)
{
    lock_take(&sender->lock);
    /* Between requests and replies, the program's next send takes the report along before this. */
    if (++sender->unreported >= NOTICE_SLOTS / 2)
        sender_flush(sender);
    lock_drop(&sender->lock);
}

/* What stays behind goes out on a completion, even if the program never calls again. */
void sender_flush_and_unlock(struct sender *sender)
{
    struct verbs_channel *self = verbs_of_sender(sender);
    sender_flush(sender);
    lock_drop(&sender->lock);
    if (!RELAXED(sender->stalled))
        return;
    completions_poll(&self->receiver);
    if (RELAXED(sender->stalled) && !(RELAXED(self->receiver.waiting) & FOR_SENDER))
        completions_await(&self->receiver, FOR_SENDER, 0);
}

void sender_schedule(struct sender *sender, unsigned due)
{
    lock_take(&sender->lock);
    sender->due |= due;
    sender_flush_and_unlock(sender);
}

/* What has not gone by now has been resent on TCP, or never will be read. */
void sender_close(struct sender *sender, bool parks)
{
    lock_take(&sender->lock);
    sender->is_closed = true;
    sender->parks = parks;
    sender->published = sender->sent;
    sender->due |= DUE_BYE;
    sender_flush_and_unlock(sender);
}

bool sender_is_in_flight(const struct sender *sender, uint32_t request)
{
    return request - sender->completed - 1 < sender->posted - sender->completed;
}

bool verbs_confirm_delivery(struct channel *channel)
{
    struct verbs_channel *self = verbs_of(channel);
    struct sender *sender = &self->sender;
    completions_poll(&self->receiver);
    lock_take(&sender->lock);
    bool pending = sender->due & DUE_IDLE || sender->idle_is_in_flight;
    bool confirmed = !pending && sender->said_idle && sender->idle_at == channel->out.end;
    /* Bytes that the stream still holds back have not been published. */
    bool asks = !pending && !confirmed && sender->published == channel->out.end;
    lock_drop(&sender->lock);
    if (asks)
        sender_schedule(&self->sender, DUE_IDLE);
    return confirmed;
}
