/* The TCP server's end of the handshake. It goes through the managers in rounds, with a growing pause between them,
 * since the client's end may grow busy later. Until someone has answered, a round always includes scm: even where that
 * manager is not allowed, its listener tells which ones are. */
#include "sdp_core/base/clock.h"
#include "sdp_core/cm/pairing.h"
#include "sdp_core/verbs/budget.h"
#include "sdp_core/verbs/handshake.h"
#include "sdp_core/verbs/hosts.h"

/* More at once would only time out in the peer's queue. */
enum { MAX_TURNS = 16 };

#define FIRST_PAUSE (2 * MILLISECOND)
#define LAST_PAUSE (250 * MILLISECOND)
/* Peers without the library refuse for ever, so the more are refusing, the slower each is dialled. */
#define PAUSE_PER_REFUSER (10 * MILLISECOND)
#define MAX_PAUSE (1500 * MILLISECOND)

static void give_turns(struct errand *errand);

static TAILQ_HEAD(, verbs_channel) line = TAILQ_HEAD_INITIALIZER(line);
static unsigned turns, refusers;
static struct errand next_turn = {.run = give_turns};

static void end_turn(struct verbs_channel *self)
{
    if (self->dialling.has_turn) {
        turns--;
        errand_request(&next_turn);
    }
    self->dialling.has_turn = false;
}

static unsigned usable_managers(const struct verbs_channel *self)
{
    return self->dialling.viable & ~host_silences(&self->meeting.peer);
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

static enum manager next_manager(const struct verbs_channel *self)
{
    const struct dialling *dialling = &self->dialling;
    unsigned untried = usable_managers(self) & ~dialling->tried;
    if (untried)
        return first_of(untried & ~dialling->put_last ?: untried);
    bool inquired = (dialling->tried | host_silences(&self->meeting.peer)) & 1U << MANAGER_SCM;
    return dialling->peer_listens || inquired ? MANAGER_COUNT : MANAGER_SCM;
}

static void end_round(struct verbs_channel *self)
{
    struct dialling *dialling = &self->dialling;
    end_turn(self);
    if (dialling->peer_listens && !dialling->viable) {
        handshake_fail(self, REASON_NO_PEER);
        return;
    }
    refusers += !dialling->was_refused;
    dialling->was_refused = true;
    dialling->pause = least(most(2 * dialling->pause, FIRST_PAUSE), LAST_PAUSE);
    timer_set(&self->timer, clock_now() + least(dialling->pause + (refusers - 1) * PAUSE_PER_REFUSER, MAX_PAUSE));
}

static void call_next(struct verbs_channel *self)
{
    struct dialling *dialling = &self->dialling;
    for (enum manager id; (id = next_manager(self)) != MANAGER_COUNT;) {
        dialling->tried |= (uint8_t)(1U << id);
        self->call = managers[id]->dial(&self->meeting.local, &self->meeting.peer);
        if (self->call) {
            self->call->owner = self;
            self->terms.manager = id;
            handshake_await(self, PHASE_CALLING);
            return;
        }
        dialling->viable &= (uint8_t) ~(1U << id);
    }
    end_round(self);
}

static void begin_round(struct verbs_channel *self)
{
    self->dialling.tried = 0;
    if (budget_has_room())
        call_next(self);
    else if (self->expects_room)
        end_round(self);
    else
        handshake_fail(self, REASON_RESOURCES);
}

static void leave_line(struct verbs_channel *self)
{
    if (self->dialling.queued)
        TAILQ_REMOVE(&line, self, dialling.link);
    self->dialling.queued = false;
}

static void give_turns(struct errand *errand)
{
    (void)errand;
    for (struct verbs_channel *self; turns < MAX_TURNS && (self = TAILQ_FIRST(&line));) {
        leave_line(self);
        if (self->phase != PHASE_WAITING)
            continue;
        turns++;
        self->dialling.has_turn = true;
        begin_round(self);
    }
}

void dialler_resume(struct verbs_channel *self)
{
    self->dialling.queued = true;
    TAILQ_INSERT_TAIL(&line, self, dialling.link);
    errand_request(&next_turn);
}

void dialler_begin(struct verbs_channel *self)
{
    struct port *ports[MAX_PORTS];
    for (unsigned count = ports_by_preference(ports, 0); count--;)
        for (unsigned id = 0; id < MANAGER_COUNT; id++)
            self->dialling.viable |= (uint8_t)(managers[id]->serves(&ports[count]->card) << id);
    self->dialling.viable &= (uint8_t)allowed_managers();
    dialler_resume(self);
}

void dialler_end(struct verbs_channel *self)
{
    leave_line(self);
    end_turn(self);
    refusers -= self->dialling.was_refused;
    self->dialling.was_refused = false;
}

void dialler_call_ended(struct verbs_channel *self, enum ending ending)
{
    struct dialling *dialling = &self->dialling;
    enum manager id = self->terms.manager;
    uint8_t bit = (uint8_t)(1U << id);
    if (self->phase == PHASE_GREETING) {
        dialling->tried = UINT8_MAX; /* the rail failed, not the manager */
    } else if (ending == ENDING_SILENT) {
        host_was_silent(&self->meeting.peer, id);
    } else if (ending == ENDING_UNABLE || dialling->struck & bit) {
        dialling->viable &= (uint8_t)~bit;
    } else if (dialling->peer_listens) {
        dialling->struck |= bit; /* twice refused where the peer says that it listens: something is in between */
    }
    handshake_reset(self);
    call_next(self);
}

/* A manager that routes is bound to one rail. If it is another rail's turn, the others go first. */
static bool yields_to_other_rail(struct verbs_channel *self, const struct port *best)
{
    struct dialling *dialling = &self->dialling;
    uint8_t bit = (uint8_t)(1U << self->terms.manager);
    enum manager other = first_of(usable_managers(self) & ~dialling->tried);
    if (best == self->call->port || dialling->put_last & bit || other == MANAGER_COUNT ||
        !managers[other]->serves(&best->card))
        return false;
    dialling->put_last |= bit;
    dialling->tried &= (uint8_t)~bit;
    handshake_reset(self);
    call_next(self);
    return true;
}

static struct letter new_letter(const struct verbs_channel *self, enum letter_kind kind)
{
    struct letter subject = {.client_port = address_port(&self->meeting.peer),
                             .server_port = address_port(&self->meeting.local)};
    memcpy(subject.dial_nonce, self->terms.dial_nonce, NONCE_SIZE);
    return letter_reply(&subject, kind);
}

static uint8_t own_ring_bits(void)
{
    return (uint8_t)__builtin_ctz(conf_settings()->ring_size);
}

void dialler_offer(struct verbs_channel *self)
{
    struct call *call = self->call;
    struct port *ports[MAX_PORTS];
    if (!handshake_nonce(self->terms.dial_nonce)) {
        handshake_fail(self, REASON_FORBIDDEN);
        return;
    }
    struct letter offer = new_letter(self, LETTER_OFFER);
    if (!handshake_list_ports(self, &offer, ports)) {
        handshake_fail(self, REASON_NO_DEVICE);
        return;
    }
    if (call->port && yields_to_other_rail(self, ports[0]))
        return;
    memcpy(self->dialling.offered, offer.ports, sizeof offer.ports);
    unsigned own_bit = 1U << self->terms.manager;
    offer.managers = (uint8_t)allowed_managers();
    offer.better = (uint8_t)(usable_managers(self) & self->dialling.tried & ~own_bit);
    offer.ring_bits = own_ring_bits();
    if (call->port) {
        offer.mtu = call->port->card.mtu;
        offer.lmc = call->port->card.lmc;
    }
    bool prepared = !call->port || queue_pair_create(self, call->port);
    handshake_sign(self, &offer);
    if (prepared && call->manager->send(call, &offer))
        handshake_await(self, PHASE_OFFERED);
    else
        dialler_call_ended(self, ENDING_UNABLE);
}

static void follow_redirect(struct verbs_channel *self, const struct letter *redirect)
{
    struct dialling *dialling = &self->dialling;
    dialling->viable &= redirect->managers;
    if (!dialling->viable) {
        handshake_refused(self, REFUSAL_NO_MANAGER, redirect);
        return;
    }
    for (unsigned id = 0; id < MANAGER_COUNT; id++)
        if (dialling->viable & 1U << id && managers[id]->learn)
            managers[id]->learn(&self->meeting.peer, redirect);
    dialling->tried = dialling->peer_listens ? UINT8_MAX : 0;
    dialling->peer_listens = true;
    dialling->pause = 0;
    handshake_reset(self);
    call_next(self);
}

/* The port that the listener chose among those offered, if it is still there and the choice makes sense. */
static struct port *chosen_port(const struct verbs_channel *self, const struct letter *answer)
{
    const struct card *card = &self->dialling.offered[answer->chosen];
    struct port *port = self->call->port ?: port_named(card->device, card->number);
    if (!port || (!self->call->port && pairing_obstacle(&port->card, &answer->ports[0])))
        return NULL;
    bool fits = answer->mtu <= port->card.mtu && answer->lmc < 1U << port->card.lmc;
    return fits && answer->ring_bits <= own_ring_bits() ? port : NULL;
}

static void take_answer(struct verbs_channel *self, const struct letter *answer)
{
    struct call *call = self->call;
    struct terms *terms = &self->terms;
    struct port *port = chosen_port(self, answer);
    if (!port || trust_compare(self->credential, answer->credential)) {
        dialler_call_ended(self, ENDING_UNABLE);
        return;
    }
    memcpy(terms->answer_nonce, answer->answer_nonce, NONCE_SIZE);
    terms->peer_port = answer->ports[0];
    terms->mtu = answer->mtu;
    terms->lid_offset = answer->lmc;
    terms->peer_flags = answer->flags;
    if ((!call->port && !queue_pair_create(self, port)) ||
        !queue_pair_add_memory(self, (size_t)1 << answer->ring_bits)) {
        handshake_fail(self, REASON_RESOURCES);
        return;
    }
    handshake_name_ends(self, answer->qpn);
    struct letter confirm = new_letter(self, LETTER_CONFIRM);
    handshake_sign(self, &confirm);
    if (!queue_pair_connect(self) || !call->manager->send(call, &confirm)) {
        dialler_call_ended(self, ENDING_UNABLE);
        return;
    }
    handshake_await(self, PHASE_GREETING);
    if (call->port)
        handshake_greet(self, &answer->memory);
}

void dialler_receive(struct verbs_channel *self, const struct letter *letter)
{
    host_answered(&self->meeting.peer, self->terms.manager);
    if (letter->kind == LETTER_ANSWER)
        take_answer(self, letter);
    else if (letter->kind == LETTER_REDIRECT)
        follow_redirect(self, letter);
    else if (letter->kind == LETTER_REFUSAL && letter->refusal != REFUSAL_NOT_HERE)
        handshake_refused(self, letter->refusal, letter);
    else
        dialler_call_ended(self, ENDING_REFUSED);
}

void dialler_forked(void)
{
    TAILQ_INIT(&line);
    turns = refusers = 0;
}
