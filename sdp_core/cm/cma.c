/* The `cma` manager: librdmacm finds the ports that carry the TCP connection's addresses, and its private data holds
 * the CM messages. Queue pairs are made on our own contexts, because those that librdmacm caches do not survive a fork.
 */
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

#include "common/log/log.h"
#include "conf/conf.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/cm/manager.h"
#include "sdp_core/cm/mappings.h"

// clang-format off
#define RDMACM_CALLS(X)                                                                                          \
    X(rdma_create_event_channel) X(rdma_destroy_event_channel) X(rdma_get_cm_event) X(rdma_ack_cm_event)         \
    X(rdma_create_id) X(rdma_destroy_id) X(rdma_set_option) X(rdma_bind_addr) X(rdma_listen)                     \
    X(rdma_resolve_addr) X(rdma_resolve_route) X(rdma_init_qp_attr) X(rdma_connect) X(rdma_accept)               \
    X(rdma_reject) X(rdma_establish)
// clang-format on

#define RETRY_INTERVAL SECOND

enum { CONNECT_DATA = 56, ACCEPT_DATA = 196, REJECT_DATA = 148, BACKLOG = 128, RETRY_FOR_EVER = 7, BATCH = 64 };
enum { PORTS_TO_TRY = 4 };

struct cma_connection {
    struct cm_connection cm;
    struct rdma_cm_id *id;
    atomic_bool awaits_reply;
};

/* A device that librdmacm has opened, for one of this host's addresses. */
struct held_device {
    union address address;
    struct rdma_cm_id *id;
    LIST_ENTRY(held_device) link;
};

static void events_came(struct watch *watch, uint32_t events);

static struct {
    RDMACM_CALLS(LIBRARY_POINTER)
} rdmacm;
static atomic_bool is_loaded;
static struct rdma_event_channel *channel;
static struct watch channel_watch = {.fd = -1, .ready = events_came};

static LIST_HEAD(, held_device) held_devices;

static union address with_port(const union address *address, uint16_t port)
{
    union address result = *address;
    result.v4.sin_port = htons(port);
    return result;
}

/* Binding an id makes librdmacm open the one device that has the address. The id is never destroyed, so librdmacm never
 * frees that context; the kernel's id goes with its channel. */
static void bind_held_id(void *argument)
{
    struct held_device *held = argument;
    struct rdma_cm_id *id;
    if (rdmacm.rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP))
        return;
    /* The wanted port may be taken, or else the kernel may have no other to give. */
    union address any_port = with_port(&held->address, 0);
    if ((rdmacm.rdma_bind_addr(id, &any_port.any) && rdmacm.rdma_bind_addr(id, &held->address.any)) || !id->verbs) {
        rdmacm.rdma_destroy_id(id);
        return;
    }
    SYS(close, id->channel->fd);
    adapter_adopt_context(id->verbs);
    held->id = id;
}

static bool hold_device(const union address *local)
{
    /* Looking at the mappings is dear, and TCP may well run on an interface that has no RDMA. */
    static union address last_failure;
    static uint64_t retry_at;
    if (address_same_host(&last_failure, local) && clock_now() < retry_at)
        return false;
    struct held_device *held = calloc(1, sizeof *held);
    if (!held)
        return false;
    held->address = *local;
    mappings_keep_from(bind_held_id, held);
    if (!held->id) {
        last_failure = *local;
        retry_at = clock_now() + RETRY_INTERVAL;
        free(held);
        return false;
    }
    LIST_INSERT_HEAD(&held_devices, held, link);
    return true;
}

static bool has_device(const union address *local)
{
    list_for_each (held, LIST_FIRST(&held_devices), link.le_next)
        if (address_same_host(&held->address, local) && held->id->verbs->cmd_fd >= 0)
            return true;
    return hold_device(local);
}

void cma_load(void)
{
    const char *failure = library_open("librdmacm.so.1", LIBRARY_SHARED_LIBC, RDMACM_CALLS(LIBRARY_NAME), &rdmacm);
    if (failure)
        log_line(LOG_AT_WARNING, "the cma manager needs librdmacm: %s", failure);
    is_loaded = !failure;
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

static struct rdma_cm_id *create_id(const union address *local, void *context)
{
    service_may_open(true); /* the channel; and binding an id may open its device */
    if (!channel && is_loaded && (channel = rdmacm.rdma_create_event_channel()) &&
        !watch_library_fd(&channel_watch, &channel->fd))
        retire();
    struct rdma_cm_id *id;
    return channel && has_device(local) && !rdmacm.rdma_create_id(channel, &id, context, RDMA_PS_TCP) ? id : NULL;
}

static struct port *port_of(const struct rdma_cm_id *id)
{
    if (!id->verbs)
        return NULL;
    union address local;
    if (id->verbs->cmd_fd >= 0 && !own_fd_is(id->verbs->cmd_fd) &&
        address_from(&local, &id->route.addr.src_addr, sizeof local))
        hold_device(&local); /* the address has gone to another device */
    return port_named(id->verbs->device->name, id->port_num);
}

/* On iWARP these ports are TCP's, so the client's own is taken. Linux hands out its neighbour last. */
static uint16_t usual_port(const union address *client)
{
    return address_port(client) ^ 1;
}

static bool is_iwarp(const struct cm_connection *cm)
{
    return cm->port->info.fabric == FABRIC_IWARP;
}

static bool serves(const struct port_info *port)
{
    (void)port;
    return true;
}

static void unlisten(void *id)
{
    rdmacm.rdma_destroy_id(id);
}

/* If the usual port is taken, as by a TCP socket in TIME_WAIT, the kernel chooses one, which a REDIRECT then names. */
static void *listen_at(const union address *local, int socket)
{
    (void)socket;
    for (unsigned tries = 0; tries < PORTS_TO_TRY; tries++) {
        union address address = with_port(local, tries ? 0 : usual_port(local));
        struct rdma_cm_id *id = create_id(&address, NULL);
        errno = 0;
        if (!id || (!rdmacm.rdma_bind_addr(id, &address.any) && port_of(id) && !rdmacm.rdma_listen(id, BACKLOG)))
            return id;
        bool is_taken = errno == EADDRINUSE || errno == EADDRNOTAVAIL;
        unlisten(id);
        if (!is_taken)
            break;
    }
    return NULL;
}

static void describe(void *handle, const union address *connector, struct cm_message *redirect)
{
    (void)connector;
    redirect->cma_port = ntohs(((const struct rdma_cm_id *)handle)->route.addr.src_sin.sin_port);
}

static void disconnect(struct cm_connection *cm)
{
    struct cma_connection *self = (struct cma_connection *)cm;
    if (self->id)
        rdmacm.rdma_destroy_id(self->id);
    free(self);
}

static struct cm_connection *connect_to_client(const union address *local, const union address *peer,
                                               const struct cm_message *redirect)
{
    struct cma_connection *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->cm = (struct cm_connection){.manager = &cma_manager, .local = *local, .peer = *peer};
    self->id = create_id(local, self);
    union address source = with_port(local, 0);
    union address target = with_port(peer, redirect && redirect->cma_port ? redirect->cma_port : usual_port(peer));
    uint8_t service_type = (uint8_t)conf_settings()->traffic_class;
    if (self->id && conf_settings()->traffic_class != SETTING_AUTO)
        rdmacm.rdma_set_option(self->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service_type, sizeof service_type);
    if (self->id && !rdmacm.rdma_resolve_addr(self->id, &source.any, &target.any, (int)conf_settings()->cm_timeout_ms))
        return &self->cm;
    disconnect(&self->cm);
    return NULL;
}

static bool send_message(struct cm_connection *cm, const struct cm_message *message)
{
    struct cma_connection *self = (struct cma_connection *)cm;
    struct rdma_conn_param terms = {.private_data = message,
                                    .private_data_len = message->kind == CM_REQUEST ? CONNECT_DATA : ACCEPT_DATA,
                                    .responder_resources = 1,
                                    .initiator_depth = 1,
                                    .retry_count = (uint8_t)conf_settings()->ack_retries,
                                    .rnr_retry_count = RETRY_FOR_EVER,
                                    .srq = !(message->flags & WANTS_SENDS),
                                    .qp_num = message->qpn};
    switch (message->kind) {
    case CM_REQUEST:
        self->awaits_reply = true;
        return !rdmacm.rdma_connect(self->id, &terms);
    case CM_REPLY:
        return !rdmacm.rdma_accept(self->id, &terms);
    case CM_CONFIRM:
        return is_iwarp(cm) || !rdmacm.rdma_establish(self->id);
    default:
        return !rdmacm.rdma_reject(self->id, message, REJECT_DATA);
    }
}

static bool route(struct cm_connection *cm, struct ibv_qp_attr *attributes, int *mask)
{
    enum ibv_qp_state state = attributes->qp_state;
    if (rdmacm.rdma_init_qp_attr(((struct cma_connection *)cm)->id, attributes, mask))
        return false;
    attributes->qp_state = state;
    /* The address decides GID and partition here. If the settings ask for others, the next manager must serve. */
    const struct settings *settings = conf_settings();
    if (*mask & IBV_QP_PKEY_INDEX && settings->partition_key != SETTING_AUTO &&
        attributes->pkey_index != cm->port->partition_index)
        return false;
    return !(*mask & IBV_QP_AV) || !attributes->ah_attr.is_global || settings->gid_index == SETTING_AUTO ||
           attributes->ah_attr.grh.sgid_index == settings->gid_index;
}

static bool note_route(struct cma_connection *self)
{
    self->cm.port = port_of(self->id);
    if (self->cm.port && !is_iwarp(&self->cm)) {
        const struct rdma_ib_addr *gids = &self->id->route.addr.addr.ibaddr;
        memcpy(self->cm.local_gid, gids->sgid.raw, sizeof gids->sgid);
        memcpy(self->cm.peer_gid, gids->dgid.raw, sizeof gids->dgid);
    }
    return self->cm.port;
}

/* The proofs cover the queue pair that the CM message names, so it must be the one that the kernel will connect to. */
static void deliver(struct cma_connection *self, const struct rdma_conn_param *terms, struct cm_message *message)
{
    if (!is_iwarp(&self->cm))
        message->qpn = terms->qp_num;
    cm_handlers.received(&self->cm, message, terms->private_data_len);
}

static void take_request(const struct rdma_cm_event *event, struct cm_message *message)
{
    struct rdma_cm_id *id = event->id;
    struct cma_connection *self = calloc(1, sizeof *self);
    if (!self) {
        rdmacm.rdma_destroy_id(id);
        return;
    }
    id->context = self;
    self->id = id;
    self->cm.manager = &cma_manager;
    if (address_from(&self->cm.local, &id->route.addr.src_addr, sizeof(union address)) &&
        address_from(&self->cm.peer, &id->route.addr.dst_addr, sizeof(union address)) && note_route(self))
        deliver(self, &event->param.conn, message);
    else
        disconnect(&self->cm);
}

/* For InfiniBand and RoCE librdmacm first asks ibacm itself: it waits with no deadline, on a socket that stays among
 * the program's numbers. For any other transport it goes straight to the kernel, which asks ibacm without blocking. */
static bool resolve_route(struct rdma_cm_id *id)
{
    struct ibv_context *real = id->verbs, context = *real;
    struct ibv_device device = *real->device;
    device.transport_type = IBV_TRANSPORT_UNKNOWN;
    context.device = &device;
    id->verbs = &context;
    int error = rdmacm.rdma_resolve_route(id, (int)conf_settings()->cm_timeout_ms);
    id->verbs = real;
    return !error;
}

static void follow_connection(struct cma_connection *self, const struct rdma_cm_event *event,
                              struct cm_message *message)
{
    struct cm_connection *cm = &self->cm;
    bool awaited = atomic_exchange(&self->awaits_reply, false);
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (!port_of(self->id) || !resolve_route(self->id))
            cm_handlers.ended(cm, ENDING_UNABLE);
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        if (note_route(self))
            cm_handlers.ready(cm);
        else
            cm_handlers.ended(cm, ENDING_UNABLE);
        break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED: /* on iWARP, this brings the reply */
        if (awaited)
            deliver(self, &event->param.conn, message);
        break;
    case RDMA_CM_EVENT_REJECTED:
        if (awaited && message->magic == WIRE_MAGIC && message->kind != CM_REPLY)
            cm_handlers.received(cm, message, event->param.conn.private_data_len);
        else
            cm_handlers.ended(cm, ENDING_REFUSED);
        break;
    case RDMA_CM_EVENT_DISCONNECTED:
        cm_handlers.ended(cm, ENDING_REFUSED);
        break;
    case RDMA_CM_EVENT_UNREACHABLE:
        cm_handlers.ended(cm, ENDING_SILENT);
        break;
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        break;
    default: /* an error of address, route or connection; a bond's failover; the device's removal */
        cm_handlers.ended(cm, ENDING_UNABLE);
    }
}

static void events_came(struct watch *watch, uint32_t events)
{
    (void)watch;
    (void)events;
    struct rdma_cm_event *fetched;
    service_may_open(true); /* librdmacm opens the device that an event names, if that is new */
    for (unsigned count = 0; count < BATCH; count++) {
        if (rdmacm.rdma_get_cm_event(channel, &fetched)) {
            /* After setuid the channel refuses us, yet stays readable. */
            if (errno == EACCES)
                watch_set(&channel_watch, 0);
            return;
        }
        /* Copied and acknowledged first, since destroying an id waits for that. */
        struct rdma_cm_event event = *fetched;
        struct cm_message message = {0};
        if (event.param.conn.private_data)
            memcpy(&message, event.param.conn.private_data, event.param.conn.private_data_len);
        rdmacm.rdma_ack_cm_event(fetched);
        /* A listener needs no care: it is made anew with each attempt. */
        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
            take_request(&event, &message);
        else if (event.id->context)
            follow_connection(event.id->context, &event, &message);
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
    .connect = connect_to_client,
    .send = send_message,
    .disconnect = disconnect,
    .route = route,
    .describe = describe,
    .retire = retire,
    .forked = forked,
};
