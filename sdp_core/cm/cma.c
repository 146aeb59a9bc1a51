/* The `cma` manager: librdmacm finds the ports that carry the TCP connection's addresses, and its private data holds
 * the letters. Queue pairs are made on our own contexts, because those that librdmacm caches do not survive a fork. */
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

#include "conf/conf.h"
#include "conf/log.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/cm/manager.h"
#include "sdp_core/cm/mappings.h"

// clang-format off
#define RDMACM_CALLS(X)                                                                                          \
    X(rdma_create_event_channel) X(rdma_destroy_event_channel) X(rdma_get_cm_event) X(rdma_ack_cm_event)         \
    X(rdma_create_id) X(rdma_destroy_id) X(rdma_set_option) X(rdma_bind_addr) X(rdma_listen) X(rdma_get_devices) \
    X(rdma_resolve_addr) X(rdma_resolve_route) X(rdma_init_qp_attr) X(rdma_connect) X(rdma_accept)               \
    X(rdma_reject) X(rdma_establish)
// clang-format on

enum { CONNECT_DATA = 56, ACCEPT_DATA = 196, REJECT_DATA = 148, BACKLOG = 128, RETRY_FOR_EVER = 7, BATCH = 64 };

struct cma_call {
    struct call call;
    struct rdma_cm_id *id;
    bool awaits_answer;
};

static void events_came(struct watch *watch, uint32_t events);

static struct {
    RDMACM_CALLS(LIBRARY_POINTER)
} rdmacm;
static struct rdma_event_channel *channel;
static struct watch channel_watch = {.fd = -1, .ready = events_came};

/* The references that this list holds are never given back, so librdmacm never frees the contexts. */
static void adopt_contexts(void)
{
    struct ibv_context **contexts = rdmacm.rdma_get_devices(NULL);
    for (struct ibv_context **context = contexts; context && *context; context++)
        adapter_mind_foreign(*context);
    free(contexts);
}

static bool load(void)
{
    static bool tried, loaded;
    if (!tried) {
        const char *failure = library_open("librdmacm.so.1", LIBRARY_SHARED_LIBC, RDMACM_CALLS(LIBRARY_NAME), &rdmacm);
        if (failure)
            log_line(LOG_AT_WARNING, "the cma manager needs librdmacm: %s", failure);
        else
            mappings_keep_from(adopt_contexts);
        tried = true;
        loaded = !failure;
    }
    return loaded;
}

static void retire(void)
{
    if (!channel)
        return;
    watch_close(&channel_watch);
    own_fd_close(&channel->fd);
    rdmacm.rdma_destroy_event_channel(channel);
    channel = NULL;
}

static struct rdma_cm_id *create_id(void *context)
{
    if (!channel && load() && (channel = rdmacm.rdma_create_event_channel()) &&
        !watch_library_fd(&channel_watch, &channel->fd))
        retire();
    struct rdma_cm_id *id;
    return channel && !rdmacm.rdma_create_id(channel, &id, context, RDMA_PS_TCP) ? id : NULL;
}

static struct port *port_of(const struct rdma_cm_id *id)
{
    if (!id->verbs)
        return NULL;
    if (id->verbs->cmd_fd >= 0 && !own_fd_is(id->verbs->cmd_fd)) /* a device that came later */
        adopt_contexts();
    return port_named(id->verbs->device->name, id->port_num);
}

static union address with_port(const union address *address, uint16_t port)
{
    union address result = *address;
    result.v4.sin_port = htons(port);
    return result;
}

/* On iWARP these ports are TCP's, so the client's own is taken. Linux hands out its neighbour last. */
static union address meeting_point(const union address *client)
{
    return with_port(client, address_port(client) ^ 1);
}

static bool is_iwarp(const struct call *call)
{
    return call->port->card.fabric == FABRIC_IWARP;
}

static bool serves(const struct card *port)
{
    (void)port;
    return true;
}

static void unlisten(void *id)
{
    rdmacm.rdma_destroy_id(id);
}

static void *listen_at(const union address *local, int socket)
{
    (void)socket;
    union address address = meeting_point(local);
    struct rdma_cm_id *id = create_id(NULL);
    if (!id || (!rdmacm.rdma_bind_addr(id, &address.any) && port_of(id) && !rdmacm.rdma_listen(id, BACKLOG)))
        return id;
    unlisten(id);
    return NULL;
}

static void hang_up(struct call *call)
{
    struct cma_call *self = (struct cma_call *)call;
    if (self->id)
        rdmacm.rdma_destroy_id(self->id);
    free(self);
}

static struct call *dial(const union address *local, const union address *peer)
{
    struct cma_call *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->call = (struct call){.manager = &cma_manager, .local = *local, .peer = *peer};
    self->id = create_id(self);
    union address source = with_port(local, 0), target = meeting_point(peer);
    uint8_t service_type = (uint8_t)conf_settings()->traffic_class;
    if (self->id && conf_settings()->traffic_class != SETTING_AUTO)
        rdmacm.rdma_set_option(self->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service_type, sizeof service_type);
    if (self->id && !rdmacm.rdma_resolve_addr(self->id, &source.any, &target.any, (int)conf_settings()->cm_timeout_ms))
        return &self->call;
    hang_up(&self->call);
    return NULL;
}

static bool send_letter(struct call *call, const struct letter *letter)
{
    struct cma_call *self = (struct cma_call *)call;
    struct rdma_conn_param terms = {.private_data = letter,
                                    .private_data_len = letter->kind == LETTER_OFFER ? CONNECT_DATA : ACCEPT_DATA,
                                    .responder_resources = 1,
                                    .initiator_depth = 1,
                                    .retry_count = (uint8_t)conf_settings()->ack_retries,
                                    .rnr_retry_count = RETRY_FOR_EVER,
                                    .srq = !(letter->flags & WANTS_SENDS),
                                    .qp_num = letter->qpn};
    switch (letter->kind) {
    case LETTER_OFFER:
        self->awaits_answer = true;
        return !rdmacm.rdma_connect(self->id, &terms);
    case LETTER_ANSWER:
        return !rdmacm.rdma_accept(self->id, &terms);
    case LETTER_CONFIRM:
        return is_iwarp(call) || !rdmacm.rdma_establish(self->id);
    default:
        return !rdmacm.rdma_reject(self->id, letter, REJECT_DATA);
    }
}

static bool route(struct call *call, struct ibv_qp_attr *attributes, int *mask)
{
    enum ibv_qp_state state = attributes->qp_state;
    if (rdmacm.rdma_init_qp_attr(((struct cma_call *)call)->id, attributes, mask))
        return false;
    attributes->qp_state = state;
    /* The address decides GID and partition here. If the settings ask for others, the next manager must serve. */
    const struct settings *settings = conf_settings();
    if (*mask & IBV_QP_PKEY_INDEX && settings->partition_key != SETTING_AUTO &&
        attributes->pkey_index != call->port->partition_index)
        return false;
    return !(*mask & IBV_QP_AV) || !attributes->ah_attr.is_global || settings->gid_index == SETTING_AUTO ||
           attributes->ah_attr.grh.sgid_index == settings->gid_index;
}

static bool note_route(struct cma_call *self)
{
    self->call.port = port_of(self->id);
    if (self->call.port && !is_iwarp(&self->call)) {
        const struct rdma_ib_addr *gids = &self->id->route.addr.addr.ibaddr;
        memcpy(self->call.local_gid, gids->sgid.raw, sizeof gids->sgid);
        memcpy(self->call.peer_gid, gids->dgid.raw, sizeof gids->dgid);
    }
    return self->call.port;
}

/* The proofs cover the queue pair that the letter names, so it must be the one that the kernel will connect to. */
static void deliver(struct cma_call *self, const struct rdma_conn_param *terms, struct letter *letter)
{
    if (!is_iwarp(&self->call))
        letter->qpn = terms->qp_num;
    call_received(&self->call, letter, terms->private_data_len);
}

static void take_request(const struct rdma_cm_event *event, struct letter *letter)
{
    struct rdma_cm_id *id = event->id;
    struct cma_call *self = calloc(1, sizeof *self);
    if (!self) {
        rdmacm.rdma_destroy_id(id);
        return;
    }
    id->context = self;
    self->id = id;
    self->call.manager = &cma_manager;
    if (address_from(&self->call.local, &id->route.addr.src_addr, sizeof(union address)) &&
        address_from(&self->call.peer, &id->route.addr.dst_addr, sizeof(union address)) && note_route(self))
        deliver(self, &event->param.conn, letter);
    else
        hang_up(&self->call);
}

static void follow_call(struct cma_call *self, const struct rdma_cm_event *event, struct letter *letter)
{
    struct call *call = &self->call;
    bool awaited = self->awaits_answer;
    self->awaits_answer = false;
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (!port_of(self->id) || rdmacm.rdma_resolve_route(self->id, (int)conf_settings()->cm_timeout_ms))
            call_ended(call, ENDING_UNABLE);
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        if (note_route(self))
            call_ready(call);
        else
            call_ended(call, ENDING_UNABLE);
        break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED: /* on iWARP, this brings the answer */
        if (awaited)
            deliver(self, &event->param.conn, letter);
        break;
    case RDMA_CM_EVENT_REJECTED:
        if (awaited && letter->magic == WIRE_MAGIC && letter->kind != LETTER_ANSWER)
            call_received(call, letter, event->param.conn.private_data_len);
        else
            call_ended(call, ENDING_REFUSED);
        break;
    case RDMA_CM_EVENT_DISCONNECTED:
        call_ended(call, ENDING_REFUSED);
        break;
    case RDMA_CM_EVENT_UNREACHABLE:
        call_ended(call, ENDING_SILENT);
        break;
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        break;
    default: /* an error of address, route or connection; a bond's failover; the device's removal */
        call_ended(call, ENDING_UNABLE);
    }
}

static void events_came(struct watch *watch, uint32_t events)
{
    (void)watch;
    (void)events;
    struct rdma_cm_event *fetched;
    for (unsigned count = 0; count < BATCH; count++) {
        if (rdmacm.rdma_get_cm_event(channel, &fetched)) {
            /* After setuid the channel refuses us, yet stays readable. */
            if (errno == EACCES)
                watch_set(&channel_watch, 0);
            return;
        }
        /* Copied and acknowledged first, since destroying an id waits for that. */
        struct rdma_cm_event event = *fetched;
        struct letter letter = {0};
        if (event.param.conn.private_data)
            memcpy(&letter, event.param.conn.private_data, event.param.conn.private_data_len);
        rdmacm.rdma_ack_cm_event(fetched);
        /* A listener needs no care: it is made anew with each attempt. */
        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
            take_request(&event, &letter);
        else if (event.id->context)
            follow_call(event.id->context, &event, &letter);
    }
}

static void forked(void)
{
    channel = NULL;
}

const struct connection_manager cma_manager = {
    .id = MANAGER_CMA,
    .serves = serves,
    .listen = listen_at,
    .unlisten = unlisten,
    .dial = dial,
    .send = send_letter,
    .hang_up = hang_up,
    .route = route,
    .retire = retire,
    .forked = forked,
};
