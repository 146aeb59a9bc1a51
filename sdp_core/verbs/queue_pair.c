/* A channel's queue pair and memory. Each has a protection domain of its own, so a peer reaches no other's. */
#include "sdp_core/verbs/queue_pair.h"

#include "common/log/log.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/verbs/budget.h"
#include "sdp_core/verbs/bulk.h"
#include "sdp_core/verbs/completions.h"
#include "sdp_core/verbs/hosts.h"
#include "sdp_core/verbs/sender.h"

enum { REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };
enum { RNR_WAIT_640_US = 12, RETRY_FOR_EVER = 7, MAX_CREDIT_STEP = 64 << 10 };

static bool port_wants_sends(const struct port *port)
{
    return port->info.fabric == FABRIC_IWARP || port->adapter->limits.max_srq_wr < REPOST_BATCH ||
           !port->adapter->limits.max_srq || !conf_settings()->write_with_immediate;
}

static bool failed(const struct queue_pair *queue_pair, const char *what)
{
    log_line(LOG_AT_DEBUG, "%s on %s failed: error %d", what, queue_pair->device, errno);
    return false;
}

static int own_attributes(const struct queue_pair *queue_pair, const struct terms *terms,
                          struct ibv_qp_attr *attributes)
{
    uint32_t first_packet = 0;
    memcpy(&first_packet, terms->reply_nonce, 3);
    switch (attributes->qp_state) {
    case IBV_QPS_INIT:
        attributes->pkey_index = queue_pair->port->partition_index;
        attributes->port_num = queue_pair->port->info.number;
        return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    case IBV_QPS_RTR:
        attributes->ah_attr = port_address_of(queue_pair->port, &queue_pair->local, &terms->peer_port);
        attributes->path_mtu = terms->mtu;
        attributes->dest_qp_num = terms->names[!queue_pair->role].qpn;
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
static bool plan_state(struct queue_pair *queue_pair, const struct terms *terms, enum ibv_qp_state state,
                       struct transition *transition)
{
    struct ibv_qp_attr attributes = {.qp_state = state};
    int mask = 0;
    if (!queue_pair->cm->manager->route)
        mask = own_attributes(queue_pair, terms, &attributes);
    else if (!queue_pair->cm->manager->route(queue_pair->cm, &attributes, &mask))
        return failed(queue_pair, "routing");
    attributes.qp_access_flags = REMOTE_ACCESS;
    attributes.path_mtu = (enum ibv_mtu)least(attributes.path_mtu, terms->mtu);
    attributes.max_rd_atomic = attributes.max_dest_rd_atomic = 1;
    attributes.min_rnr_timer = RNR_WAIT_640_US;
    attributes.rnr_retry = RETRY_FOR_EVER;
    attributes.timeout = (uint8_t)conf_settings()->ack_timeout;
    attributes.retry_cnt = (uint8_t)conf_settings()->ack_retries;
    if (queue_pair->lid_offset) {
        attributes.ah_attr.dlid |= queue_pair->lid_offset;
        attributes.ah_attr.src_path_bits = queue_pair->lid_offset;
    }
    address_apply_settings(&attributes.ah_attr);
    *transition = (struct transition){attributes, mask};
    return true;
}

static bool enter_state(struct queue_pair *queue_pair, struct transition *transition)
{
    return !ibverbs.ibv_modify_qp(verbs_of_queue_pair(queue_pair)->sender.qp, &transition->attributes,
                                  transition->mask) ||
           failed(queue_pair, "changing a queue pair's state");
}

/* An adapter tells its inline limit by refusing, or by granting less. The port remembers it until the next scan. */
static struct ibv_qp *create_with_most_inline(struct queue_pair *queue_pair)
{
    struct verbs_channel *self = verbs_of_queue_pair(queue_pair);
    struct port_info *info = &queue_pair->port->info;
    for (uint32_t size = info->inline_size;; size /= 2) {
        struct ibv_qp_init_attr shape = {
            .send_cq = self->receiver.completions->cq,
            .recv_cq = self->receiver.completions->cq,
            .srq = completions_shared_receives(self->receiver.completions),
            .cap = {info->queue_depth, queue_pair->owns_receives ? NOTICE_SLOTS : 0, 1, queue_pair->owns_receives,
                    size},
            .qp_type = IBV_QPT_RC,
        };
        struct ibv_qp *qp = ibverbs.ibv_create_qp(queue_pair->domain, &shape);
        if (qp)
            info->inline_size = (uint16_t)least(size, shape.cap.max_inline_data);
        if (qp || !size)
            return qp;
    }
}

bool queue_pair_create(struct queue_pair *queue_pair, struct port *port, const struct terms *terms)
{
    struct verbs_channel *self = verbs_of_queue_pair(queue_pair);
    struct sender *sender = &self->sender;
    memcpy(queue_pair->device, port->info.device, sizeof queue_pair->device);
    if (!budget_adapter_has_room(port->adapter))
        return false;
    queue_pair->owns_receives = port_wants_sends(port);
    queue_pair->reserved_completions = port->info.queue_depth + (queue_pair->owns_receives ? NOTICE_SLOTS : 0U);
    if (!completions_join(&self->receiver, port->adapter, queue_pair->reserved_completions, queue_pair->owns_receives))
        return failed(queue_pair, "creating a completion queue");
    queue_pair->port = port;
    port->load++;
    queue_pair->domain = ibverbs.ibv_alloc_pd(port->adapter->context);
    sender->qp = queue_pair->domain ? create_with_most_inline(queue_pair) : NULL;
    if (!sender->qp)
        return failed(queue_pair, "creating a queue pair");
    self->receiver.qpn = sender->qp->qp_num;
    sender->depth = port->info.queue_depth;
    sender->inline_size = port->info.inline_size;
    struct transition init;
    return plan_state(queue_pair, terms, IBV_QPS_INIT, &init) && enter_state(queue_pair, &init);
}

bool queue_pair_add_memory(struct queue_pair *queue_pair, size_t ring_size)
{
    struct verbs_channel *self = verbs_of_queue_pair(queue_pair);
    size_t size = memory_size(ring_size);
    char *pages = budget_has_memory() ? pages_for_adapter(size) : NULL;
    if (!pages)
        return false;
    self->channel.in_ring = (struct ring){pages, ring_size};
    self->channel.out_ring = (struct ring){pages + ring_size, ring_size};
    queue_pair->control = (void *)(pages + 2 * ring_size);
    budget_charge(self);
    /* The peer's window may be far smaller than a large ring. */
    self->credit_step = least(ring_size / 4, MAX_CREDIT_STEP);
    return true;
}

static void remove_memory(struct queue_pair *queue_pair)
{
    struct verbs_channel *self = verbs_of_queue_pair(queue_pair);
    bulk_end(self);
    budget_refund(self);
    if (queue_pair->memory)
        ibverbs.ibv_dereg_mr(queue_pair->memory);
    pages_give(self->channel.in_ring.bytes, memory_size(self->channel.in_ring.size));
    queue_pair->memory = NULL;
    queue_pair->control = NULL;
}

bool queue_pair_plan(struct queue_pair *queue_pair, const struct terms *terms, struct connect_plan *plan)
{
    struct verbs_channel *self = verbs_of_queue_pair(queue_pair);
    struct sender *sender = &self->sender;
    queue_pair->rail = (struct rail){pairing_port_id(&queue_pair->port->info), pairing_port_id(&terms->peer_port)};
    sender->by_sends = terms->peer_flags & WANTS_SENDS;
    if (sender->by_sends)
        sender->depth = (uint32_t)least(sender->depth, NOTICE_SLOTS);
    completions_attach(&self->receiver);
    /* On iWARP the kernel has brought the connector's queue pair up already. */
    bool is_up = queue_pair->port->info.fabric == FABRIC_IWARP && queue_pair->role == ROLE_SERVER;
    *plan = (struct connect_plan){.connects = true, .count = is_up ? 0 : COUNT_OF(plan->transitions)};
    return is_up || (plan_state(queue_pair, terms, IBV_QPS_RTR, &plan->transitions[0]) &&
                     plan_state(queue_pair, terms, IBV_QPS_RTS, &plan->transitions[1]));
}

bool queue_pair_set_up(struct queue_pair *queue_pair, struct connect_plan *plan)
{
    struct verbs_channel *self = verbs_of_queue_pair(queue_pair);
    if (!queue_pair->memory)
        queue_pair->memory = memory_register(queue_pair->domain, queue_pair->control, sizeof *queue_pair->control,
                                             IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS);
    if (!queue_pair->memory)
        return failed(queue_pair, "registering memory");
    self->sender.control_key = queue_pair->memory->lkey;
    for (unsigned slot = 0; plan->connects && queue_pair->owns_receives && slot < NOTICE_SLOTS; slot++)
        if (!completions_post_own_receive(&self->receiver, slot))
            return failed(queue_pair, "posting a receive");
    for (unsigned i = 0; i < plan->count; i++)
        if (!enter_state(queue_pair, &plan->transitions[i]))
            return false;
    return true;
}

bool queue_pair_note_failure(struct queue_pair *queue_pair)
{
    if (queue_pair->memory) {
        /* On RoCE a peer that does not answer ARP shows so, after a wait that is not worth repeating. */
        host_rail_failed(&queue_pair->peer, queue_pair->rail);
        return false;
    }
    remove_memory(queue_pair);
    budget_exhausted();
    return true;
}

void queue_pair_stop(struct queue_pair *queue_pair)
{
    struct verbs_channel *self = verbs_of_queue_pair(queue_pair);
    int saved = errno;
    lock_take(&self->sender.lock);
    sender_stop(&self->sender);
    lock_drop(&self->sender.lock);
    ibverbs.ibv_modify_qp(self->sender.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    errno = saved;
}

void queue_pair_release_cm(struct queue_pair *queue_pair)
{
    if (queue_pair->cm)
        queue_pair->cm->manager->disconnect(queue_pair->cm);
    queue_pair->cm = NULL;
}

void queue_pair_destroy(struct queue_pair *queue_pair)
{
    struct verbs_channel *self = verbs_of_queue_pair(queue_pair);
    queue_pair_release_cm(queue_pair);
    queue_pair->lid_offset = 0;
    if (!self->receiver.completions)
        return;
    if (self->sender.live) /* or it could use up a shared receive after the last count of them */
        queue_pair_stop(queue_pair);
    completions_detach(&self->receiver);
    if (self->sender.qp)
        ibverbs.ibv_destroy_qp(self->sender.qp);
    if (queue_pair->control)
        remove_memory(queue_pair);
    if (self->zcopy.spill.bytes)
        pages_give(self->zcopy.spill.bytes, self->zcopy.spill.size);
    if (queue_pair->domain)
        ibverbs.ibv_dealloc_pd(queue_pair->domain);
    queue_pair->port->load--;
    completions_leave(&self->receiver, queue_pair->reserved_completions);
    queue_pair->port = NULL;
    queue_pair->domain = NULL;
    self->receiver.broken = self->receiver.failed = false;
    memset(&self->sender, 0, sizeof self->sender);
    memset(&self->receiver.inbox, 0, sizeof self->receiver.inbox);
}
