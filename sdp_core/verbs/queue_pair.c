/* A channel's queue pair and memory. Each has a protection domain of its own, so a peer reaches no other's. */
#include "conf/log.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/verbs/budget.h"
#include "sdp_core/verbs/completions.h"

enum { REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };
enum { RNR_WAIT_640_US = 12, RETRY_FOR_EVER = 7, MAX_CREDIT_STEP = 64 << 10 };

bool port_wants_sends(const struct port *port)
{
    return port->info.fabric == FABRIC_IWARP || port->adapter->limits.max_srq_wr < REPOST_BATCH ||
           !port->adapter->limits.max_srq || !conf_settings()->write_with_immediate;
}

static bool failed(const struct verbs_channel *self, const char *what)
{
    log_line(LOG_AT_DEBUG, "%s on %s failed: error %d", what, self->device, errno);
    return false;
}

static int own_attributes(const struct verbs_channel *self, struct ibv_qp_attr *attributes)
{
    const struct terms *terms = &self->terms;
    uint32_t first_packet = 0;
    memcpy(&first_packet, terms->reply_nonce, 3);
    switch (attributes->qp_state) {
    case IBV_QPS_INIT:
        attributes->pkey_index = self->port->partition_index;
        attributes->port_num = self->port->info.number;
        return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    case IBV_QPS_RTR:
        attributes->ah_attr = port_address_of(self->port, &terms->peer_port);
        attributes->path_mtu = terms->mtu;
        attributes->dest_qp_num = terms->names[!self->meeting.role].qpn;
        attributes->rq_psn = first_packet;
        return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    default:
        attributes->sq_psn = first_packet;
        return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_MAX_QP_RD_ATOMIC;
    }
}

/* The mask says which of these count. */
static bool enter_state(struct verbs_channel *self, enum ibv_qp_state state)
{
    struct ibv_qp_attr attributes = {.qp_state = state};
    int mask = 0;
    if (!self->cm->manager->route)
        mask = own_attributes(self, &attributes);
    else if (!self->cm->manager->route(self->cm, &attributes, &mask))
        return failed(self, "routing");
    attributes.qp_access_flags = REMOTE_ACCESS;
    attributes.path_mtu = (enum ibv_mtu)least(attributes.path_mtu, self->terms.mtu);
    attributes.max_rd_atomic = attributes.max_dest_rd_atomic = 1;
    attributes.min_rnr_timer = RNR_WAIT_640_US;
    attributes.rnr_retry = RETRY_FOR_EVER;
    attributes.timeout = (uint8_t)conf_settings()->ack_timeout;
    attributes.retry_cnt = (uint8_t)conf_settings()->ack_retries;
    if (self->terms.lid_offset) {
        attributes.ah_attr.dlid |= self->terms.lid_offset;
        attributes.ah_attr.src_path_bits = self->terms.lid_offset;
    }
    address_apply_settings(&attributes.ah_attr);
    return !ibverbs.ibv_modify_qp(self->sender.qp, &attributes, mask) || failed(self, "changing a queue pair's state");
}

/* An adapter tells its inline limit only by refusing. The port remembers it until the next scan. */
static struct ibv_qp *create_with_most_inline(struct verbs_channel *self)
{
    struct port_info *info = &self->port->info;
    for (uint32_t size = info->inline_size;; size /= 2) {
        struct ibv_qp_init_attr shape = {
            .send_cq = self->completions->cq,
            .recv_cq = self->completions->cq,
            .srq = completions_shared_receives(self->completions),
            .cap = {info->queue_depth, self->owns_receives ? NOTICE_SLOTS : 0, 1, self->owns_receives, size},
            .qp_type = IBV_QPT_RC,
        };
        struct ibv_qp *qp = ibverbs.ibv_create_qp(self->domain, &shape);
        if (qp)
            info->inline_size = (uint16_t)size;
        if (qp || !size)
            return qp;
    }
}

bool queue_pair_create(struct verbs_channel *self, struct port *port)
{
    struct sender *sender = &self->sender;
    memcpy(self->device, port->info.device, sizeof self->device);
    self->owns_receives = port_wants_sends(port);
    self->reserved_completions = port->info.queue_depth + (self->owns_receives ? NOTICE_SLOTS : 0U);
    if (!completions_join(self, port->adapter))
        return failed(self, "creating a completion queue");
    self->port = port;
    port->load++;
    self->domain = ibverbs.ibv_alloc_pd(port->adapter->context);
    sender->qp = self->domain ? create_with_most_inline(self) : NULL;
    if (!sender->qp)
        return failed(self, "creating a queue pair");
    self->qpn = sender->qp->qp_num;
    sender->depth = port->info.queue_depth;
    sender->inline_size = port->info.inline_size;
    return enter_state(self, IBV_QPS_INIT);
}

bool queue_pair_add_memory(struct verbs_channel *self, size_t ring_size)
{
    size_t size = memory_size(ring_size);
    char *pages = budget_has_room() ? pages_for_adapter(size) : NULL;
    if (!pages)
        return false;
    self->memory = ibverbs.ibv_reg_mr(self->domain, pages, size, IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS);
    if (!self->memory) {
        budget_exhausted();
        pages_give(pages, size);
        return failed(self, "registering memory");
    }
    budget_charge(self);
    self->channel.in_ring = (struct ring){pages, ring_size};
    self->channel.out_ring = (struct ring){pages + ring_size, ring_size};
    self->control = (void *)(pages + 2 * ring_size);
    /* The peer's window may be far smaller than a large ring. */
    self->credit_step = least(ring_size / 4, MAX_CREDIT_STEP);
    self->sender.local_key = self->memory->lkey;
    return true;
}

bool queue_pair_post_receive(struct verbs_channel *self, unsigned slot)
{
    struct ibv_sge piece = {(uintptr_t)&self->control->notices_in[slot], sizeof(uint32_t), self->sender.local_key};
    struct ibv_recv_wr request = {.wr_id = ID_OWN_RECEIVE | slot, .sg_list = &piece, .num_sge = 1}, *refused;
    return !ibv_post_recv(self->sender.qp, &request, &refused);
}

bool queue_pair_connect(struct verbs_channel *self)
{
    struct sender *sender = &self->sender;
    sender->by_sends = self->terms.peer_flags & WANTS_SENDS;
    if (sender->by_sends)
        sender->depth = (uint32_t)least(sender->depth, NOTICE_SLOTS);
    completions_attach(self);
    for (unsigned slot = 0; self->owns_receives && slot < NOTICE_SLOTS; slot++)
        if (!queue_pair_post_receive(self, slot))
            return failed(self, "posting a receive");
    /* On iWARP the kernel has brought the connector's queue pair up already. */
    bool is_up = self->port->info.fabric == FABRIC_IWARP && self->meeting.role == ROLE_SERVER;
    return is_up || (enter_state(self, IBV_QPS_RTR) && enter_state(self, IBV_QPS_RTS));
}

void queue_pair_stop(struct verbs_channel *self)
{
    int saved = errno;
    lock_take(&self->sender.lock);
    sender_stop(&self->sender);
    lock_drop(&self->sender.lock);
    ibverbs.ibv_modify_qp(self->sender.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    errno = saved;
}

/* Leaves the channel ready for another handshake. */
void queue_pair_destroy(struct verbs_channel *self)
{
    if (!self->completions)
        return;
    if (self->sender.live) /* or it could use up a shared receive after the last count of them */
        queue_pair_stop(self);
    completions_detach(self);
    if (self->sender.qp)
        ibverbs.ibv_destroy_qp(self->sender.qp);
    if (self->memory) {
        budget_refund(self);
        ibverbs.ibv_dereg_mr(self->memory);
        pages_give(self->channel.in_ring.bytes, memory_size(self->channel.in_ring.size));
    }
    if (self->spill.bytes)
        pages_give(self->spill.bytes, self->spill.size);
    if (self->domain)
        ibverbs.ibv_dealloc_pd(self->domain);
    self->port->load--;
    completions_leave(self);
    self->port = NULL;
    self->domain = NULL;
    self->memory = NULL;
    self->broken = false;
    memset(&self->sender, 0, sizeof self->sender);
    memset(&self->inbox, 0, sizeof self->inbox);
}
