/* Posts everything but payload. */
#include "sdp_core/verbs/channel.h"

/* Nothing limits notices that travel as sends, so now and then one has the peer's service thread replace receives. */
enum { SOLICIT_EVERY = NOTICE_SLOTS / 4 };

void sender_post_as_send(struct verbs_channel *self, uint32_t notice, unsigned flags)
{
    struct sender *sender = &self->sender;
    uint32_t *slot = &self->control->notices_out[sender->posted % NOTICE_SLOTS];
    *slot = notice;
    struct ibv_sge piece = {(uintptr_t)slot, sizeof *slot, sender->local_key};
    struct ibv_send_wr request = {.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
    if (sender->inline_size >= sizeof *slot)
        flags |= IBV_SEND_INLINE;
    if (sender->posted % SOLICIT_EVERY < 2)
        flags |= IBV_SEND_SOLICITED;
    sender_submit(self, &request, flags);
}

static struct ibv_sge local_piece(const struct verbs_channel *self, const void *bytes, size_t size)
{
    return (struct ibv_sge){(uintptr_t)bytes, (uint32_t)size, self->sender.local_key};
}

/* Where a member of our outbox lies in the peer's mailbox. */
static uint64_t peer_address(const struct verbs_channel *self, const void *member)
{
    size_t offset = (size_t)((const char *)member - (const char *)&self->control->outbox);
    return self->sender.peer.address + 2 * self->channel.in_ring.size + offset;
}

static void post_with(struct verbs_channel *self, const void *member, size_t size, uint32_t notice, unsigned flags)
{
    sender_write(self, local_piece(self, member, size), peer_address(self, member), self->sender.peer.key, notice,
                 flags);
}

static void post_notice(struct verbs_channel *self, uint32_t notice, unsigned flags)
{
    post_with(self, &self->control->outbox, 0, notice, flags);
}

/* These need no receive at the peer, and so none of its CPU. */
static void post_without_notice(struct verbs_channel *self, enum ibv_wr_opcode opcode, struct ibv_sge piece,
                                unsigned flags)
{
    struct ibv_send_wr request = {
        .wr_id = piece.addr == (uintptr_t)&self->control->read_back ? ID_READ_BACK : 0,
        .sg_list = &piece,
        .num_sge = piece.length != 0,
        .opcode = opcode,
        .wr.rdma = {peer_address(self, &self->control->outbox.freeze), self->sender.peer.key},
    };
    sender_submit(self, &request, flags);
}

static void post_word(struct verbs_channel *self, enum word word)
{
    struct control_block *control = self->control;
    if (word == WORD_AT) {
        post_without_notice(self, IBV_WR_RDMA_WRITE,
                            local_piece(self, &control->outbox.freeze, offsetof(struct freeze, sealed)), 0);
        post_without_notice(self, IBV_WR_RDMA_READ, local_piece(self, &control->read_back, sizeof control->read_back),
                            IBV_SEND_SIGNALED);
    }
    post_with(self, &control->outbox.start, word == WORD_START ? sizeof control->outbox.start : 0,
              notice_of(NOTICE_WORD, word), IBV_SEND_SOLICITED);
}

static void post_credit(struct verbs_channel *self)
{
    uint64_t taken = ACQUIRE(self->inbox.taken), fresh = taken - RELAXED(self->sender.credit_sent);
    RELEASE(self->sender.credit_sent, taken);
    post_notice(self, notice_of(NOTICE_CREDIT, fresh), 0);
}

/* On iWARP a send completes once the local TCP has it. Only a read behind it shows that it has arrived. */
static void post_idle(struct verbs_channel *self)
{
    struct sender *sender = &self->sender;
    struct control_block *control = self->control;
    post_notice(self, notice_of(NOTICE_IDLE, 0), IBV_SEND_SOLICITED | IBV_SEND_SIGNALED);
    if (self->port->info.fabric == FABRIC_IWARP)
        post_without_notice(self, IBV_WR_RDMA_READ, local_piece(self, &control->discarded, sizeof control->discarded),
                            IBV_SEND_SIGNALED);
    sender->said_idle = true;
    sender->idle_request = sender->posted;
    sender->idle_at = sender->sent;
}

void sender_post_due(struct verbs_channel *self, enum due due)
{
    struct sender *sender = &self->sender;
    const struct mailbox *outbox = &self->control->outbox;
    switch (due) {
    case DUE_HELLO:
        post_with(self, &outbox->hello, sizeof outbox->hello, notice_of(NOTICE_HELLO, 0), IBV_SEND_SOLICITED);
        break;
    case DUE_VERDICT:
        post_notice(self, notice_of(NOTICE_VERDICT, sender->verdict), IBV_SEND_SOLICITED);
        break;
    case DUE_CREDIT:
        post_credit(self);
        break;
    case DUE_ANSWER:
        post_with(self, &outbox->target, sizeof outbox->target, sender->answer, 0);
        break;
    case DUE_OFFER:
        sender->offers++;
        post_notice(self, notice_of(NOTICE_OFFER, sender->offer), 0);
        break;
    case DUE_IDLE:
        post_idle(self);
        break;
    case DUE_PROBE:
        post_without_notice(self, IBV_WR_RDMA_WRITE, local_piece(self, NULL, 0), IBV_SEND_SIGNALED);
        break;
    case DUE_BYE:
        post_notice(self, notice_of(NOTICE_BYE, 0), IBV_SEND_SOLICITED | IBV_SEND_SIGNALED);
        break;
    default:
        post_word(self, due / DUE_FIRST_WORD);
    }
}
