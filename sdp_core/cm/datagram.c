#include "sdp_core/cm/datagram.h"

#include <string.h>

#include "sdp_core/base/blocking.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/cm/pairing.h"

enum { RECEIVES = 128, SENDS = 64, ROUTES = 64, ROUTING_HEADER = 40, QUEUE_KEY = 0x53445076, BATCH = 16, HELD = 32 };

struct buffers {
    struct {
        char header[ROUTING_HEADER];
        struct cm_message message;
    } in[RECEIVES];
    struct cm_message out[SENDS];
    /* These wait for a route. */
    struct held {
        struct ud_address to;
        struct cm_message message;
    } held[HELD];
};

static struct {
    struct port *port;
    struct ud_address ud;
    struct adapter_user user;
    void (*receive)(const void *bytes, size_t size);
    struct watch watch;
    struct ibv_comp_channel *events;
    struct ibv_cq *received, *sent;
    struct ibv_pd *domain;
    struct buffers *buffers;
    struct ibv_mr *memory;
    struct ibv_qp *qp;
    unsigned posted, completed;
    struct route {
        struct port_info to;
        struct ibv_ah *handle;
        unsigned in_use_until; /* a value of `completed` */
        struct ibv_ah_attr address;
        struct blocking_call resolving; /* on RoCE the kernel waits for ARP */
    } routes[ROUTES];
    unsigned next_route, held_count, unresolved;
    bool closes_when_resolved;
} self;

void datagram_close(void)
{
    self.closes_when_resolved = self.unresolved;
    if (!self.port || self.unresolved)
        return;
    if (self.qp)
        ibverbs.ibv_destroy_qp(self.qp);
    for (unsigned i = 0; i < ROUTES; i++)
        if (self.routes[i].handle)
            ibverbs.ibv_destroy_ah(self.routes[i].handle);
    if (self.memory)
        ibverbs.ibv_dereg_mr(self.memory);
    if (self.buffers)
        pages_give(self.buffers, sizeof *self.buffers);
    if (self.domain)
        ibverbs.ibv_dealloc_pd(self.domain);
    if (self.received)
        ibverbs.ibv_destroy_cq(self.received);
    if (self.sent)
        ibverbs.ibv_destroy_cq(self.sent);
    cq_events_close(self.events, &self.watch);
    adapter_remove_user(&self.user);
    datagram_forked();
}

void datagram_forked(void)
{
    memset(&self, 0, sizeof self);
}

static void adapter_changed(struct adapter_user *user, const struct ibv_async_event *event)
{
    (void)user;
    if (event->event_type == IBV_EVENT_DEVICE_FATAL ||
        (event->event_type == IBV_EVENT_PORT_ERR && event->element.port_num == self.port->info.number))
        datagram_close();
}

static bool post_receive(uint64_t slot)
{
    struct ibv_sge piece = {(uintptr_t)&self.buffers->in[slot], sizeof self.buffers->in[slot], self.memory->lkey};
    struct ibv_recv_wr request = {.wr_id = slot, .sg_list = &piece, .num_sge = 1}, *failed;
    return !ibv_post_recv(self.qp, &request, &failed);
}

static void datagrams_came(struct watch *watch, uint32_t events)
{
    (void)watch;
    (void)events;
    cq_events_take(self.events);
    ibv_req_notify_cq(self.received, 0);
    struct ibv_wc done;
    while (ibv_poll_cq(self.received, 1, &done) > 0) {
        if (done.status != IBV_WC_SUCCESS) {
            datagram_close();
            return;
        }
        struct cm_message message = self.buffers->in[done.wr_id].message;
        post_receive(done.wr_id);
        if (done.byte_len > ROUTING_HEADER)
            self.receive(&message, done.byte_len - ROUTING_HEADER);
    }
}

static bool create_queue_pair(void)
{
    struct ibv_qp_init_attr shape = {.send_cq = self.sent,
                                     .recv_cq = self.received,
                                     .cap = {SENDS, RECEIVES, 1, 1, 0},
                                     .qp_type = IBV_QPT_UD,
                                     .sq_sig_all = 1};
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT,
                               .qkey = QUEUE_KEY,
                               .pkey_index = self.port->partition_index,
                               .port_num = self.port->info.number};
    self.qp = ibverbs.ibv_create_qp(self.domain, &shape);
    if (!self.qp || ibverbs.ibv_modify_qp(self.qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY))
        return false;
    for (unsigned slot = 0; slot < RECEIVES; slot++)
        if (!post_receive(slot))
            return false;
    self.ud = (struct ud_address){self.port->info, self.qp->qp_num};
    return !ibverbs.ibv_modify_qp(self.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE) &&
           !ibverbs.ibv_modify_qp(self.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS},
                                  IBV_QP_STATE | IBV_QP_SQ_PSN);
}

static bool create_all(struct ibv_context *context)
{
    self.watch.ready = datagrams_came;
    self.events = cq_events_open(context, &self.watch);
    self.domain = ibverbs.ibv_alloc_pd(context);
    self.buffers = pages_for_adapter(sizeof *self.buffers);
    if (!self.events || !self.domain || !self.buffers)
        return false;
    self.received = cq_create(context, RECEIVES, self.events);
    self.sent = cq_create(context, SENDS, NULL);
    self.memory = memory_register(self.domain, self.buffers, sizeof *self.buffers, IBV_ACCESS_LOCAL_WRITE);
    return self.received && self.sent && self.memory && create_queue_pair() && !ibv_req_notify_cq(self.received, 0);
}

/* Hosts that are cabled alike choose alike: the first by name. */
static struct port *home_port(void)
{
    struct port *ports[MAX_PORTS], *home = NULL;
    for (unsigned i = 0, count = ports_by_preference(ports, 0); i < count; i++) {
        const struct port_info *info = &ports[i]->info;
        int order = home ? strcmp(info->device, home->info.device) : -1;
        bool fits = info->fabric != FABRIC_IWARP && 128U << info->mtu >= sizeof(struct cm_message);
        if (fits && (order < 0 || (!order && info->number < home->info.number)))
            home = ports[i];
    }
    return home;
}

bool datagram_open(void (*receive)(const void *bytes, size_t size))
{
    if (self.port)
        return true;
    self.port = home_port();
    if (!self.port)
        return false;
    self.receive = receive;
    self.user.notify = adapter_changed;
    LIST_INSERT_HEAD(&self.port->adapter->users, &self.user, link);
    if (!create_all(self.port->adapter->context))
        datagram_close();
    return self.port;
}

const struct ud_address *datagram_own_address(void)
{
    return self.port ? &self.ud : NULL;
}

static void resolve(struct blocking_call *call)
{
    struct route *route = CONTAINER_OF(call, struct route, resolving);
    route->handle = ibverbs.ibv_create_ah(self.domain, &route->address);
}

static bool leads_to(const struct route *route, const struct port_info *to)
{
    return route->to.lid == to->lid && !memcmp(route->to.gid, to->gid, sizeof to->gid);
}

static void send_held(struct blocking_call *call)
{
    const struct route *route = CONTAINER_OF(call, struct route, resolving);
    unsigned kept = 0;
    for (const struct held *held = self.buffers->held; held < self.buffers->held + self.held_count; held++) {
        if (!leads_to(route, &held->to.port))
            self.buffers->held[kept++] = *held;
        else if (route->handle)
            datagram_send(&held->to, &held->message);
    }
    self.held_count = kept;
    if (!--self.unresolved && self.closes_when_resolved)
        datagram_close();
}

/* It may still be resolving. */
static struct route *route_to(const struct port_info *to)
{
    for (struct route *route = self.routes; route < self.routes + ROUTES; route++)
        if ((route->resolving.is_pending || route->handle) && leads_to(route, to))
            return route;
    struct route *route = &self.routes[self.next_route++ % ROUTES];
    if (route->resolving.is_pending || (route->handle && (int)(route->in_use_until - self.completed) > 0))
        return NULL;
    if (route->handle)
        ibverbs.ibv_destroy_ah(route->handle);
    *route = (struct route){
        .to = *to, .address = port_address_of(self.port, NULL, to), .resolving = {.run = resolve, .done = send_held}};
    self.unresolved++;
    blocking_begin(&route->resolving);
    return route;
}

void datagram_send(const struct ud_address *to, const struct cm_message *message)
{
    if (!self.port || pairing_obstacle(&self.ud.port, &to->port))
        return;
    struct ibv_wc done[BATCH];
    int count = ibv_poll_cq(self.sent, BATCH, done);
    self.completed += count > 0 ? (unsigned)count : 0;
    struct route *route = self.posted - self.completed < SENDS ? route_to(&to->port) : NULL;
    if (route && route->resolving.is_pending && self.held_count < HELD)
        self.buffers->held[self.held_count++] = (struct held){*to, *message};
    if (!route || route->resolving.is_pending)
        return;
    struct cm_message *copy = &self.buffers->out[self.posted % SENDS];
    *copy = *message;
    copy->ud = self.ud.port;
    copy->datagram = self.ud.qpn;
    size_t size = offsetof(struct cm_message, ports) + message->port_count * sizeof(struct port_info);
    struct ibv_sge piece = {(uintptr_t)copy, (uint32_t)size, self.memory->lkey};
    struct ibv_send_wr *failed,
        request = {
            .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND, .wr.ud = {route->handle, to->qpn, QUEUE_KEY}};
    if (!ibv_post_send(self.qp, &request, &failed))
        route->in_use_until = ++self.posted;
}
