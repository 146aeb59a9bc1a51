/* The TCP client's end of the handshake. It listens on every manager that it allows, and always on scm, to say which
 * those are. Connections that share a port share the listeners. */
#include "sdp_core/cm/pairing.h"
#include "sdp_core/verbs/budget.h"
#include "sdp_core/verbs/handshake.h"

enum { PORT_BUCKETS = 509 };

static LIST_HEAD(bucket, verbs_channel) by_port[PORT_BUCKETS];

static struct bucket *bucket_of(unsigned port)
{
    return &by_port[port % PORT_BUCKETS];
}

static struct verbs_channel *sibling_of(const struct verbs_channel *self)
{
    const union address *local = &self->meeting.local;
    list_for_each (other, LIST_FIRST(bucket_of(address_port(local))), listening.link.le_next)
        if (address_port(&other->meeting.local) == address_port(local) &&
            address_same_host(&other->meeting.local, local))
            return other;
    return NULL;
}

bool listener_begin(struct verbs_channel *self)
{
    struct listening *listening = &self->listening;
    const struct verbs_channel *sibling = sibling_of(self);
    unsigned wanted = allowed_managers() | 1U << MANAGER_SCM;
    for (unsigned id = 0; id < MANAGER_COUNT; id++) {
        if (sibling)
            listening->handles[id] = sibling->listening.handles[id];
        else if (wanted & 1U << id)
            listening->handles[id] = managers[id]->listen(&self->meeting.local, *self->meeting.socket);
        listening->listed |= listening->handles[id] != NULL;
    }
    if (listening->listed)
        LIST_INSERT_HEAD(bucket_of(address_port(&self->meeting.local)), self, listening.link);
    return listening->listed;
}

void listener_end(struct verbs_channel *self)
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

/* The call must come from the TCP peer's address. */
static struct verbs_channel *addressee(const struct call *call, const struct letter *offer)
{
    list_for_each (self, LIST_FIRST(bucket_of(offer->client_port)), listening.link.le_next) {
        const struct meeting *meeting = &self->meeting;
        if (self->phase <= PHASE_GREETING && address_port(&meeting->local) == offer->client_port &&
            address_port(&meeting->peer) == offer->server_port && address_same_host(&meeting->peer, &call->peer) &&
            (call->local.any.sa_family == AF_UNSPEC || address_same_host(&meeting->local, &call->local)))
            return self;
    }
    return NULL;
}

static unsigned open_managers(const struct verbs_channel *self)
{
    unsigned mask = 0;
    for (unsigned id = 0; id < MANAGER_COUNT; id++)
        mask |= (unsigned)(self->listening.handles[id] != NULL) << id;
    return mask & allowed_managers();
}

static void send_last(struct call *call, const struct letter *letter)
{
    call->manager->send(call, letter);
    call->manager->hang_up(call);
}

static void refuse(struct verbs_channel *self, struct call *call, const struct letter *offer, enum refusal refusal)
{
    struct letter reply = letter_reply(offer, LETTER_REFUSAL);
    reply.refusal = (uint8_t)refusal;
    if (refusal == REFUSAL_NOT_HERE) {
        send_last(call, &reply);
        return;
    }
    struct port *ports[MAX_PORTS];
    handshake_sign(self, &reply);
    handshake_list_ports(self, &reply, ports);
    reply.managers = (uint8_t)open_managers(self);
    send_last(call, &reply);
    handshake_refused(self, refusal, offer);
}

static void redirect(const struct verbs_channel *self, struct call *call, const struct letter *offer)
{
    struct letter reply = letter_reply(offer, LETTER_REDIRECT);
    handshake_sign(self, &reply);
    reply.managers = (uint8_t)open_managers(self);
    for (unsigned id = 0; id < MANAGER_COUNT; id++)
        if (reply.managers & 1U << id && managers[id]->describe)
            managers[id]->describe(&call->peer, &reply);
    send_last(call, &reply);
}

/* Writes the choice, and what both ports can do, into the terms and the answer. */
static struct port *choose_port(struct verbs_channel *self, const struct call *call, const struct letter *offer,
                                struct letter *answer)
{
    struct terms *terms = &self->terms;
    struct port *ports[MAX_PORTS], *port = call->port;
    struct pairing pairing;
    terms->peer_port = (struct card){.mtu = offer->mtu, .lmc = offer->lmc};
    if (!port) {
        unsigned count = handshake_list_ports(self, answer, ports);
        if (!pairing_choose(offer->ports, offer->port_count, answer->ports, count, &pairing))
            return NULL;
        port = ports[pairing.ours];
        terms->peer_port = offer->ports[pairing.theirs];
        answer->chosen = (uint8_t)pairing.theirs;
    }
    answer->port_count = 1;
    answer->ports[0] = port->card;
    answer->mtu = terms->mtu = (uint8_t)most(least(port->card.mtu, terms->peer_port.mtu), IBV_MTU_256);
    return port;
}

static uint8_t choose_lid_offset(const struct verbs_channel *self)
{
    unsigned users[1 << MAX_LMC] = {0};
    if (self->port->card.lmc)
        budget_count_routes(self, users);
    return (uint8_t)pairing_lid_offset(self->port->card.lmc, self->terms.peer_port.lmc, users);
}

static bool connect_to(struct verbs_channel *self, const struct letter *letter)
{
    self->terms.peer_flags = letter->flags;
    handshake_name_ends(self, letter->qpn);
    return queue_pair_connect(self);
}

static enum refusal answer_offer(struct verbs_channel *self, const struct letter *offer)
{
    struct call *call = self->call;
    struct terms *terms = &self->terms;
    struct letter answer = letter_reply(offer, LETTER_ANSWER);
    struct port *port = choose_port(self, call, offer, &answer);
    if (!port)
        return REFUSAL_PORTS_DIFFER;
    answer.ring_bits = (uint8_t)least(offer->ring_bits, (size_t)__builtin_ctz(conf_settings()->ring_size));
    if (!budget_has_room())
        return self->expects_room ? REFUSAL_NOT_HERE : REFUSAL_RESOURCES;
    if (!queue_pair_create(self, port))
        return call->port ? REFUSAL_NOT_HERE : REFUSAL_RESOURCES;
    if (!handshake_nonce(terms->answer_nonce) || !queue_pair_add_memory(self, (size_t)1 << answer.ring_bits))
        return REFUSAL_RESOURCES;
    terms->manager = call->manager->id;
    memcpy(terms->dial_nonce, offer->dial_nonce, NONCE_SIZE);
    memcpy(answer.answer_nonce, terms->answer_nonce, NONCE_SIZE);
    answer.lmc = terms->lid_offset = choose_lid_offset(self);
    handshake_sign(self, &answer);
    if ((call->port && !connect_to(self, offer)) || !call->manager->send(call, &answer))
        return REFUSAL_NOT_HERE;
    handshake_await(self, call->port ? PHASE_GREETING : PHASE_ANSWERED);
    return REFUSAL_NONE;
}

static void consider(struct verbs_channel *self, struct call *call, const struct letter *offer)
{
    unsigned common = open_managers(self) & offer->managers;
    enum refusal refusal = common ? trust_compare(self->credential, offer->credential) : REFUSAL_NO_MANAGER;
    if (!refusal && (!(common & 1U << call->manager->id) || common & offer->better)) {
        redirect(self, call, offer);
        return;
    }
    if (!refusal) {
        /* If an earlier call is still under way, the dialler has given it up. */
        handshake_reset(self);
        self->call = call;
        call->owner = self;
        refusal = answer_offer(self, offer);
        if (!refusal)
            return;
        self->call = NULL;
        handshake_reset(self);
    }
    refuse(self, call, offer, refusal);
}

void listener_take_offer(struct call *call, const struct letter *offer, enum reason flaw)
{
    struct verbs_channel *self = addressee(call, offer);
    if (flaw == REASON_NO_PEER || offer->kind != LETTER_OFFER)
        call->manager->hang_up(call);
    else if (!self)
        refuse(NULL, call, offer, REFUSAL_NOT_HERE);
    else if (flaw)
        refuse(self, call, offer, REFUSAL_VERSION);
    else
        consider(self, call, offer);
}

void listener_receive(struct verbs_channel *self, const struct letter *letter)
{
    if (letter->kind != LETTER_CONFIRM || !connect_to(self, letter)) {
        handshake_reset(self);
        return;
    }
    handshake_await(self, PHASE_GREETING);
    handshake_greet(self, &letter->memory);
}

void listener_forked(void)
{
    memset(by_port, 0, sizeof by_port);
}
