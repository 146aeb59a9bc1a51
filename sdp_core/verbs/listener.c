/* The TCP client's end of the handshake. It listens on every manager that it allows, and always on scm, to say which
 * those are. Connections that share a port share the listeners. */
#include "sdp_core/cm/pairing.h"
#include "sdp_core/verbs/budget.h"
#include "sdp_core/verbs/handshake.h"
#include "sdp_core/verbs/hosts.h"

enum { PORT_BUCKETS = 509 };

static LIST_HEAD(bucket, handshake) by_port[PORT_BUCKETS];

static struct bucket *bucket_of(unsigned port)
{
    return &by_port[port % PORT_BUCKETS];
}

static struct handshake *sibling_of(const struct handshake *self)
{
    const union address *local = &self->rendezvous.local;
    list_for_each (other, LIST_FIRST(bucket_of(address_port(local))), listening.link.le_next)
        if (address_port(&other->rendezvous.local) == address_port(local) &&
            address_same_host(&other->rendezvous.local, local))
            return other;
    return NULL;
}

bool listener_begin(struct handshake *self)
{
    struct listening *listening = &self->listening;
    const struct handshake *sibling = sibling_of(self);
    unsigned wanted = (self->declines ? 0 : allowed_managers()) | 1U << MANAGER_SCM;
    for (unsigned id = 0; id < MANAGER_COUNT; id++) {
        if (sibling)
            listening->handles[id] = sibling->listening.handles[id];
        else if (wanted & 1U << id)
            listening->handles[id] = managers[id]->listen(&self->rendezvous.local, *self->rendezvous.socket);
        listening->listed |= listening->handles[id] != NULL;
    }
    if (listening->listed)
        LIST_INSERT_HEAD(bucket_of(address_port(&self->rendezvous.local)), self, listening.link);
    return listening->listed;
}

void listener_end(struct handshake *self)
{
    if (!self->listening.listed)
        return;
    self->listening.listed = false;
    LIST_REMOVE(self, listening.link);
    if (sibling_of(self))
        return;
    for (unsigned id = 0; id < MANAGER_COUNT; id++)
        if (self->listening.handles[id])
            managers[id]->unlisten(self->listening.handles[id]);
}

/* The CM connection must come from the TCP peer's address. */
static struct handshake *find_handshake(const struct cm_connection *cm, const struct cm_message *request)
{
    list_for_each (self, LIST_FIRST(bucket_of(request->client_port)), listening.link.le_next) {
        const struct rendezvous *rendezvous = &self->rendezvous;
        if (self->phase <= PHASE_AUTHENTICATING && address_port(&rendezvous->local) == request->client_port &&
            address_port(&rendezvous->peer) == request->server_port &&
            address_same_host(&rendezvous->peer, &cm->peer) &&
            (cm->local.any.sa_family == AF_UNSPEC || address_same_host(&rendezvous->local, &cm->local)))
            return self;
    }
    return NULL;
}

static unsigned open_managers(const struct handshake *self)
{
    unsigned mask = 0;
    for (unsigned id = 0; id < MANAGER_COUNT; id++)
        mask |= (unsigned)(self->listening.handles[id] != NULL) << id;
    return mask & allowed_managers();
}

static void send_last(struct cm_connection *cm, const struct cm_message *message)
{
    cm->manager->send(cm, message);
    cm->manager->disconnect(cm);
}

static void refuse(struct handshake *self, struct cm_connection *cm, const struct cm_message *request,
                   enum refusal refusal)
{
    struct cm_message reply = cm_message_in_reply(request, CM_REFUSAL);
    reply.refusal = (uint8_t)refusal;
    if (refusal == REFUSAL_NOT_HERE) {
        send_last(cm, &reply);
        return;
    }
    struct port *ports[MAX_PORTS];
    handshake_describe_self(self, &reply);
    handshake_list_ports(self, &reply, ports);
    reply.managers = (uint8_t)open_managers(self);
    send_last(cm, &reply);
    if (refusal != REFUSAL_PORTS_DIFFER || !(request->fallback & reply.managers))
        handshake_refused(self, refusal, request);
}

static void decline(struct handshake *self, struct cm_connection *cm, const struct cm_message *request,
                    enum reason reason)
{
    struct cm_message reply = cm_message_in_reply(request, CM_REFUSAL);
    handshake_word_decline(&reply, reason);
    send_last(cm, &reply);
    handshake_fail(self, reason);
}

static void redirect(const struct handshake *self, struct cm_connection *cm, const struct cm_message *request)
{
    self->verbs->channel.setback = REASON_UNREACHABLE;
    struct cm_message reply = cm_message_in_reply(request, CM_REDIRECT);
    handshake_describe_self(self, &reply);
    reply.managers = (uint8_t)open_managers(self);
    for (unsigned id = 0; id < MANAGER_COUNT; id++)
        if (reply.managers & 1U << id && managers[id]->describe)
            managers[id]->describe(self->listening.handles[id], &cm->peer, &reply);
    send_last(cm, &reply);
}

/* Writes the choice, and what both ports can do, into the terms and the reply. */
static struct port *choose_port(struct handshake *self, const struct cm_connection *cm,
                                const struct cm_message *request, struct cm_message *reply)
{
    struct terms *terms = &self->terms;
    struct port *ports[MAX_PORTS], *port = cm->port;
    struct pairing pairing;
    terms->peer_port = (struct port_info){.mtu = request->mtu, .lmc = request->lmc};
    if (!port) {
        unsigned count = handshake_list_ports(self, reply, ports);
        if (!pairing_choose(request->ports, request->port_count, reply->ports, count,
                            host_failed_rails(&self->rendezvous.peer), &pairing))
            return NULL;
        port = ports[pairing.ours];
        terms->peer_port = request->ports[pairing.theirs];
        reply->chosen = (uint8_t)pairing.theirs;
    }
    reply->port_count = 1;
    reply->ports[0] = port_info_for(port, &self->rendezvous.local);
    reply->mtu = terms->mtu = (uint8_t)most(least(port->info.mtu, terms->peer_port.mtu), IBV_MTU_256);
    return port;
}

static uint8_t choose_lid_offset(const struct handshake *self)
{
    unsigned users[1 << MAX_LMC] = {0};
    if (self->queue_pair->port->info.lmc)
        budget_count_routes(self->verbs, users);
    return (uint8_t)pairing_lid_offset(self->queue_pair->port->info.lmc, self->terms.peer_port.lmc, users);
}

static bool plan_connecting(struct handshake *self, const struct cm_message *message)
{
    self->terms.peer_flags = message->flags;
    handshake_name_ends(self, message->qpn);
    return queue_pair_plan(self->queue_pair, &self->terms, &self->step.plan);
}

static void give_up(struct handshake *self, const struct cm_message *request, enum refusal refusal)
{
    struct cm_connection *cm = self->queue_pair->cm;
    self->queue_pair->cm = NULL;
    handshake_reset(self);
    refuse(self, cm, request, refusal);
}

static void send_reply(struct handshake *self, enum step_result result)
{
    struct cm_connection *cm = self->queue_pair->cm;
    handshake_describe_self(self, &self->step.said);
    if (result == STEP_DONE && cm->manager->send(cm, &self->step.said))
        handshake_await(self, cm->port ? PHASE_AUTHENTICATING : PHASE_REPLIED);
    else
        give_up(self, &self->step.heard, result == STEP_LACKS_MEMORY ? REFUSAL_RESOURCES : REFUSAL_NOT_HERE);
}

static enum refusal accept_request(struct handshake *self, const struct cm_message *request)
{
    struct cm_connection *cm = self->queue_pair->cm;
    struct terms *terms = &self->terms;
    struct cm_message reply = cm_message_in_reply(request, CM_REPLY);
    struct port *port = choose_port(self, cm, request, &reply);
    if (!port)
        return REFUSAL_PORTS_DIFFER;
    reply.ring_bits = (uint8_t)least(request->ring_bits, (size_t)__builtin_ctz(conf_settings()->ring_size));
    if (!budget_has_room())
        return REFUSAL_RESOURCES;
    if (!queue_pair_create(self->queue_pair, port, &self->terms))
        return cm->port ? REFUSAL_NOT_HERE : REFUSAL_RESOURCES;
    if (!handshake_nonce(terms->reply_nonce) || !queue_pair_add_memory(self->queue_pair, (size_t)1 << reply.ring_bits))
        return REFUSAL_RESOURCES;
    terms->manager = cm->manager->id;
    memcpy(terms->request_nonce, request->request_nonce, NONCE_SIZE);
    memcpy(reply.reply_nonce, terms->reply_nonce, NONCE_SIZE);
    reply.lmc = self->queue_pair->lid_offset = choose_lid_offset(self);
    self->step.heard = *request;
    self->step.said = reply;
    self->step.plan = (struct connect_plan){0};
    if (cm->port && !plan_connecting(self, request))
        return REFUSAL_NOT_HERE;
    step_set_up(self, send_reply);
    return REFUSAL_NONE;
}

static void consider(struct handshake *self, struct cm_connection *cm, const struct cm_message *request)
{
    unsigned common = open_managers(self) & request->managers;
    enum refusal refusal = common ? trust_compare(self->credential, request->credential) : REFUSAL_NO_MANAGER;
    if (!refusal && (!(common & 1U << cm->manager->id) || common & request->better)) {
        redirect(self, cm, request);
        return;
    }
    if (refusal) {
        refuse(self, cm, request, refusal);
        return;
    }
    /* If an earlier CM connection is still under way, the connector has given it up. */
    if (self->phase == PHASE_AUTHENTICATING) {
        self->verbs->channel.setback = REASON_UNREACHABLE;
        host_rail_failed(&self->rendezvous.peer, self->queue_pair->rail);
    }
    handshake_reset(self);
    self->queue_pair->cm = cm;
    cm->owner = self->verbs;
    refusal = accept_request(self, request);
    if (refusal)
        give_up(self, request, refusal);
}

void listener_take_request(struct cm_connection *cm, const struct cm_message *request, enum reason flaw)
{
    struct handshake *self = find_handshake(cm, request);
    if (flaw == REASON_NO_PEER || request->kind != CM_REQUEST) {
        cm->manager->disconnect(cm);
        if (self && !flaw && request->kind == CM_REFUSAL && request->refusal == REFUSAL_DECLINED &&
            !handshake_is_blocked(self))
            handshake_refused(self, REFUSAL_DECLINED, request);
    } else if (!self || handshake_is_blocked(self)) {
        refuse(NULL, cm, request, REFUSAL_NOT_HERE);
    } else if (self->declines) {
        decline(self, cm, request, self->declines);
    } else if (flaw) {
        refuse(self, cm, request, REFUSAL_VERSION);
    } else if (allowed_managers() & request->managers && !(open_managers(self) & request->managers)) {
        decline(self, cm, request, REASON_UNREACHABLE); /* those that both allow could not listen */
    } else {
        consider(self, cm, request);
    }
}

static void greet(struct handshake *self, enum step_result result)
{
    if (result != STEP_DONE) {
        handshake_reset(self);
        return;
    }
    handshake_await(self, PHASE_AUTHENTICATING);
    handshake_send_hello(self, &self->step.heard.memory);
}

void listener_receive(struct handshake *self, const struct cm_message *message)
{
    self->step.heard = *message;
    if (message->kind == CM_CONFIRM && plan_connecting(self, message))
        step_set_up(self, greet);
    else
        handshake_reset(self);
}

void listener_forked(void)
{
    memset(by_port, 0, sizeof by_port);
}
