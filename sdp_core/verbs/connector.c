/* The TCP server's end of the handshake. It goes through the managers in rounds, with a growing pause between them,
 * since the client's end may grow busy later. Until someone has answered, a round always includes scm: even where that
 * manager is not allowed, its listener tells which ones are. The other managers are then used sparingly. */
#include "sdp_core/base/clock.h"
#include "sdp_core/cm/pairing.h"
#include "sdp_core/verbs/budget.h"
#include "sdp_core/verbs/handshake.h"
#include "sdp_core/verbs/hosts.h"

/* More at once would only time out in the peer's queue. */
enum { MAX_ACTIVE = 16 };

#define FIRST_PAUSE (2 * MILLISECOND)
#define LAST_PAUSE (250 * MILLISECOND)
/* Peers without the library refuse for ever, so the more are refusing, the slower each is retried. */
#define PAUSE_PER_REFUSER (10 * MILLISECOND)
#define MAX_PAUSE (1500 * MILLISECOND)
#define INQUIRY_TIME SECOND

static void start_queued(struct work_item *work);

static TAILQ_HEAD(, handshake) backlog = TAILQ_HEAD_INITIALIZER(backlog);
static LIST_HEAD(, handshake) overdue;
static unsigned active, refusers;
static struct work_item starting = {.run = start_queued};

static void end_active(struct handshake *self)
{
    if (self->connecting.is_active) {
        active--;
        work_schedule(&starting);
    }
    self->connecting.is_active = false;
}

void connector_is_overdue(struct handshake *self)
{
    end_active(self);
    if (!self->connecting.overdue.le_prev)
        LIST_INSERT_HEAD(&overdue, self, connecting.overdue);
}

/* Further calls towards that host would only block more threads. */
static bool host_blocks(const union address *host)
{
    list_for_each (other, LIST_FIRST(&overdue), connecting.overdue.le_next)
        if (handshake_is_blocked(other) && address_same_host(&other->rendezvous.peer, host))
            return true;
    return false;
}

static unsigned usable_managers(const struct handshake *self)
{
    return self->connecting.viable & ~host_silences(&self->rendezvous.peer);
}

/* These find their own ports, so they may succeed where port info says that none can talk. */
static unsigned untried_routing_managers(const struct handshake *self)
{
    unsigned mask = 0;
    for (unsigned id = 0; id < MANAGER_COUNT; id++)
        mask |= (unsigned)(managers[id]->route != NULL) << id;
    return mask & usable_managers(self) & ~self->connecting.tried;
}

/* The first of a mask in the order of the setting; MANAGER_COUNT if there is none. */
static enum manager first_of(unsigned mask)
{
    const struct preference *preference = &conf_settings()->cm;
    for (unsigned i = 0; i < preference->count; i++)
        if (mask & 1U << preference->items[i])
            return preference->items[i];
    return MANAGER_COUNT;
}

static enum manager next_manager(const struct handshake *self)
{
    const struct connecting *connecting = &self->connecting;
    unsigned untried = usable_managers(self) & ~connecting->tried;
    if (untried)
        return first_of(untried & ~connecting->put_last ?: untried);
    bool inquired = (connecting->tried | host_silences(&self->rendezvous.peer)) & 1U << MANAGER_SCM;
    return connecting->peer_listens || inquired ? MANAGER_COUNT : MANAGER_SCM;
}

static void end_round(struct handshake *self)
{
    struct connecting *connecting = &self->connecting;
    end_active(self);
    /* The client of a connection that has ended will not begin to listen. */
    if (connecting->peer_listens ? !connecting->viable : self->verbs->parking.is_orphan) {
        handshake_fail(self, REASON_UNREACHABLE);
        return;
    }
    refusers += !connecting->was_refused;
    connecting->was_refused = true;
    connecting->pause = least(most(2 * connecting->pause, FIRST_PAUSE), LAST_PAUSE);
    timer_set(&self->timer, clock_now() + least(connecting->pause + (refusers - 1) * PAUSE_PER_REFUSER, MAX_PAUSE));
}

/* On iWARP cma's usual port is a TCP port, where another service may listen. So scm has time to learn the true one. */
static bool awaits_inquiry(const struct handshake *self)
{
    return self->connecting.has_iwarp && !self->connecting.peer_listens &&
           clock_now() - self->verbs->attempt_began < INQUIRY_TIME;
}

/* The client may lack the library. Asking by scm costs a SYN; by the others, packets on the fabric and maybe a query to
 * the subnet administrator. They cannot wait for scm altogether, as a firewall may block that. */
static bool may_connect(const struct handshake *self, enum manager id)
{
    if (id != MANAGER_SCM && (host_blocks(&self->rendezvous.peer) || awaits_inquiry(self)))
        return false;
    return id == MANAGER_SCM || self->connecting.peer_listens || self->rendezvous.is_required ||
           host_may_probe(&self->rendezvous.peer, clock_now());
}

static void try_next_manager(struct handshake *self)
{
    struct connecting *connecting = &self->connecting;
    for (enum manager id; (id = next_manager(self)) != MANAGER_COUNT;) {
        connecting->tried |= (uint8_t)(1U << id);
        if (!may_connect(self, id))
            continue;
        self->queue_pair->cm = managers[id]->connect(&self->rendezvous.local, &self->rendezvous.peer,
                                                     connecting->redirect.kind ? &connecting->redirect : NULL);
        if (self->queue_pair->cm) {
            self->queue_pair->cm->owner = self->verbs;
            self->terms.manager = id;
            handshake_await(self, PHASE_CONNECTING);
            return;
        }
        connecting->viable &= (uint8_t) ~(1U << id);
    }
    end_round(self);
}

/* A peer that has heard from us, and then hears no more, would conclude that RDMA does not get through. */
static void decline_for_want_of_room(struct handshake *self)
{
    if (self->verbs->parking.is_orphan) {
        handshake_fail(self, REASON_RESOURCES);
        return;
    }
    self->declines = self->verbs->channel.setback = REASON_RESOURCES;
    self->connecting.viable = self->connecting.tried = 0;
    self->connecting.peer_listens = false;
    handshake_reset(self);
    try_next_manager(self);
}

static void begin_round(struct handshake *self)
{
    self->connecting.tried = 0;
    if (self->declines || budget_has_room())
        try_next_manager(self);
    else if (self->connecting.peer_listens)
        decline_for_want_of_room(self);
    else
        handshake_fail(self, REASON_RESOURCES);
}

static void leave_backlog(struct handshake *self)
{
    if (self->connecting.queued)
        TAILQ_REMOVE(&backlog, self, connecting.link);
    self->connecting.queued = false;
}

static void start_queued(struct work_item *work)
{
    (void)work;
    for (struct handshake *self; active < MAX_ACTIVE && (self = TAILQ_FIRST(&backlog));) {
        leave_backlog(self);
        if (self->phase != PHASE_WAITING)
            continue;
        active++;
        self->connecting.is_active = true;
        begin_round(self);
    }
}

void connector_resume(struct handshake *self)
{
    self->connecting.queued = true;
    TAILQ_INSERT_TAIL(&backlog, self, connecting.link);
    work_schedule(&starting);
}

void connector_begin(struct handshake *self)
{
    struct port *ports[MAX_PORTS];
    for (unsigned count = self->declines ? 0 : ports_by_preference(ports, 0); count--;) {
        self->connecting.has_iwarp |= !is_not_iwarp(&ports[count]->info);
        for (unsigned id = 0; id < MANAGER_COUNT; id++)
            self->connecting.viable |= (uint8_t)(managers[id]->serves(&ports[count]->info) << id);
    }
    self->connecting.viable &= (uint8_t)allowed_managers();
    connector_resume(self);
}

void connector_end(struct handshake *self)
{
    leave_backlog(self);
    end_active(self);
    if (self->connecting.overdue.le_prev)
        LIST_REMOVE(self, connecting.overdue);
    self->connecting.overdue.le_prev = NULL;
    refusers -= self->connecting.was_refused;
    self->connecting.was_refused = false;
}

void connector_cm_ended(struct handshake *self, enum ending ending)
{
    struct connecting *connecting = &self->connecting;
    enum manager id = self->terms.manager;
    uint8_t bit = (uint8_t)(1U << id);
    if (self->phase == PHASE_AUTHENTICATING) {
        connecting->tried = UINT8_MAX; /* the rail failed, not the manager */
    } else if (ending == ENDING_SILENT) {
        host_was_silent(&self->rendezvous.peer, id);
    } else if (ending == ENDING_UNABLE || connecting->refused_once & bit) {
        connecting->viable &= (uint8_t)~bit;
    } else if (connecting->peer_listens) {
        connecting->refused_once |=
            bit; /* twice refused where the peer says that it listens: something is in between */
    }
    handshake_reset(self);
    try_next_manager(self);
}

/* A manager that routes is bound to one rail. If it is another rail's turn, the others go first. */
static bool yields_to_other_rail(struct handshake *self, const struct port *best)
{
    struct connecting *connecting = &self->connecting;
    uint8_t bit = (uint8_t)(1U << self->terms.manager);
    enum manager other = first_of(usable_managers(self) & ~connecting->tried);
    if (best == self->queue_pair->cm->port || connecting->put_last || other == MANAGER_COUNT ||
        !managers[other]->serves(&best->info))
        return false;
    connecting->put_last |= bit;
    connecting->tried &= (uint8_t)~bit;
    handshake_reset(self);
    try_next_manager(self);
    return true;
}

static struct cm_message new_message(const struct handshake *self, enum cm_message_kind kind)
{
    struct cm_message subject = {.client_port = address_port(&self->rendezvous.peer),
                                 .server_port = address_port(&self->rendezvous.local)};
    memcpy(subject.request_nonce, self->terms.request_nonce, NONCE_SIZE);
    return cm_message_in_reply(&subject, kind);
}

static uint8_t own_ring_bits(void)
{
    return (uint8_t)__builtin_ctz(conf_settings()->ring_size);
}

static void request_was_sent(struct handshake *self, enum step_result result)
{
    if (result == STEP_DONE)
        handshake_await(self, PHASE_REQUESTED);
    else
        connector_cm_ended(self, result == STEP_REFUSED ? ENDING_REFUSED : ENDING_UNABLE);
}

void connector_send_request(struct handshake *self)
{
    struct cm_connection *cm = self->queue_pair->cm;
    struct port *ports[MAX_PORTS];
    if (!handshake_nonce(self->terms.request_nonce)) {
        handshake_fail(self, REASON_FORBIDDEN);
        return;
    }
    struct cm_message request = new_message(self, CM_REQUEST);
    if (self->declines) {
        handshake_word_decline(&request, self->declines);
        cm->manager->send(cm, &request);
        handshake_fail(self, self->declines);
        return;
    }
    if (!budget_has_room()) { /* other handshakes have taken it since the round began */
        decline_for_want_of_room(self);
        return;
    }
    if (!handshake_list_ports(self, &request, ports)) {
        handshake_fail(self, REASON_NO_DEVICE);
        return;
    }
    if (cm->port && yields_to_other_rail(self, ports[0]))
        return;
    memcpy(self->connecting.offered, request.ports, sizeof request.ports);
    unsigned own_bit = 1U << self->terms.manager;
    request.managers = (uint8_t)allowed_managers();
    bool only_inquires = !(self->connecting.viable & own_bit);
    request.better =
        only_inquires ? self->connecting.viable : (uint8_t)(usable_managers(self) & self->connecting.tried & ~own_bit);
    request.fallback = self->connecting.fallback = (uint8_t)untried_routing_managers(self);
    request.ring_bits = own_ring_bits();
    if (cm->port) {
        request.mtu = cm->port->info.mtu;
        request.lmc = cm->port->info.lmc;
    }
    bool prepared = !cm->port || queue_pair_create(self->queue_pair, cm->port, &self->terms);
    handshake_describe_self(self, &request);
    self->step.said = request;
    if (prepared && cm->port && !is_not_iwarp(&cm->port->info))
        step_connect(self, request_was_sent);
    else
        request_was_sent(self, prepared && cm->manager->send(cm, &request) ? STEP_DONE : STEP_FAILED);
}

static void follow_redirect(struct handshake *self, const struct cm_message *redirect)
{
    struct connecting *connecting = &self->connecting;
    connecting->viable &= redirect->managers;
    self->verbs->channel.setback = REASON_UNREACHABLE;
    if (!connecting->viable) { /* those that both allow have failed */
        handshake_fail(self, REASON_UNREACHABLE);
        return;
    }
    connecting->redirect = *redirect;
    connecting->tried = connecting->peer_listens ? UINT8_MAX : 0;
    connecting->peer_listens = true;
    connecting->pause = 0;
    handshake_reset(self);
    try_next_manager(self);
}

/* The manager that was refused comes again last. If it gets that turn, its refusal ends the attempt at both ends. */
static void fall_back(struct handshake *self)
{
    struct connecting *connecting = &self->connecting;
    connecting->put_last = (uint8_t)~connecting->fallback;
    connecting->tried &= (uint8_t) ~(1U << self->terms.manager);
    connecting->peer_listens = true;
    handshake_reset(self);
    try_next_manager(self);
}

/* The port that the listener chose among those offered, if it is still there and the choice makes sense. */
static struct port *chosen_port(const struct handshake *self, const struct cm_message *reply)
{
    const struct port_info *info = &self->connecting.offered[reply->chosen];
    struct port *port = self->queue_pair->cm->port ?: port_named(info->device, info->number);
    if (!port || (!self->queue_pair->cm->port && pairing_obstacle(&port->info, &reply->ports[0])))
        return NULL;
    bool fits = reply->mtu <= port->info.mtu && reply->lmc < 1U << port->info.lmc;
    return fits && reply->ring_bits <= own_ring_bits() ? port : NULL;
}

static void confirm(struct handshake *self, enum step_result result)
{
    struct cm_connection *cm = self->queue_pair->cm;
    if (result == STEP_LACKS_MEMORY) {
        decline_for_want_of_room(self);
        return;
    }
    struct cm_message message = new_message(self, CM_CONFIRM);
    handshake_describe_self(self, &message);
    if (result != STEP_DONE || !cm->manager->send(cm, &message)) {
        connector_cm_ended(self, ENDING_UNABLE);
        return;
    }
    handshake_await(self, PHASE_AUTHENTICATING);
    if (cm->port)
        handshake_send_hello(self, &self->step.heard.memory);
}

static void take_reply(struct handshake *self, const struct cm_message *reply)
{
    struct cm_connection *cm = self->queue_pair->cm;
    struct terms *terms = &self->terms;
    struct port *port = chosen_port(self, reply);
    if (!port || trust_compare(self->credential, reply->credential)) {
        connector_cm_ended(self, ENDING_UNABLE);
        return;
    }
    memcpy(terms->reply_nonce, reply->reply_nonce, NONCE_SIZE);
    terms->peer_port = reply->ports[0];
    terms->mtu = reply->mtu;
    self->queue_pair->lid_offset = reply->lmc;
    terms->peer_flags = reply->flags;
    if ((!cm->port && !queue_pair_create(self->queue_pair, port, &self->terms)) ||
        !queue_pair_add_memory(self->queue_pair, (size_t)1 << reply->ring_bits)) {
        decline_for_want_of_room(self);
        return;
    }
    handshake_name_ends(self, reply->qpn);
    self->step.heard = *reply;
    if (queue_pair_plan(self->queue_pair, terms, &self->step.plan))
        step_set_up(self, confirm);
    else
        connector_cm_ended(self, ENDING_UNABLE);
}

void connector_receive(struct handshake *self, const struct cm_message *message)
{
    host_answered(&self->rendezvous.peer, self->terms.manager);
    if (message->kind == CM_REPLY || message->kind == CM_REDIRECT)
        host_has_library(&self->rendezvous.peer);
    if (message->kind == CM_REPLY)
        take_reply(self, message);
    else if (message->kind == CM_REDIRECT)
        follow_redirect(self, message);
    else if (message->kind == CM_REFUSAL && message->refusal == REFUSAL_PORTS_DIFFER &&
             self->connecting.fallback & message->managers)
        fall_back(self);
    else if (message->kind == CM_REFUSAL && message->refusal != REFUSAL_NOT_HERE)
        handshake_refused(self, message->refusal, message);
    else
        connector_cm_ended(self, ENDING_REFUSED);
}

void connector_forked(void)
{
    TAILQ_INIT(&backlog);
    LIST_INIT(&overdue);
    active = refusers = 0;
}
