#include "sdp_core/verbs/handshake.h"

#include <stdio.h>
#include <sys/random.h>
#include <sys/utsname.h>

#include "conf/log.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/cm/pairing.h"
#include "sdp_core/verbs/completions.h"
#include "sdp_core/verbs/hosts.h"
#include "sdp_core/verbs/tunnel.h"

#define LONGEST_ATTEMPT (600 * SECOND)
enum { MAX_REPRIEVES = 4 };

static uint64_t last_opening;

static bool dials(const struct verbs_channel *self)
{
    return self->meeting.role == ROLE_SERVER;
}

unsigned allowed_managers(void)
{
    const struct preference *preference = &conf_settings()->cm;
    unsigned mask = 0;
    for (unsigned i = 0; i < preference->count; i++)
        mask |= 1U << preference->items[i];
    return mask;
}

bool handshake_nonce(uint8_t nonce[NONCE_SIZE])
{
    return SYS(getrandom, nonce, NONCE_SIZE, GRND_NONBLOCK) == NONCE_SIZE;
}

struct region handshake_memory(const struct verbs_channel *self)
{
    return (struct region){(uintptr_t)self->memory->addr, self->memory->rkey, (uint32_t)self->memory->length};
}

void handshake_sign(const struct verbs_channel *self, struct letter *letter)
{
    struct utsname names = {0};
    SYS(uname, &names);
    memcpy(letter->host, names.nodename, sizeof letter->host - 1);
    letter->credential = (uint8_t)self->credential;
    letter->flags = (uint8_t)((self->owns_receives ? WANTS_SENDS : 0) | (loans_are_on() ? TAKES_LOANS : 0));
    letter->qpn = self->port ? self->qpn : 0;
    if (self->memory)
        letter->memory = handshake_memory(self);
}

unsigned handshake_list_ports(const struct verbs_channel *self, struct letter *letter, struct port *ports[MAX_PORTS])
{
    letter->port_count = (uint8_t)ports_by_preference(ports, handshake_seed(self));
    for (unsigned i = 0; i < letter->port_count; i++)
        letter->ports[i] = ports[i]->card;
    return letter->port_count;
}

void handshake_name_ends(struct verbs_channel *self, uint32_t peer_qpn)
{
    const struct call *call = self->call;
    struct queue_pair_name *ours = &self->terms.names[self->meeting.role];
    struct queue_pair_name *theirs = &self->terms.names[!self->meeting.role];
    *ours = (struct queue_pair_name){.qpn = self->qpn, .lid = call->port ? 0 : self->port->card.lid};
    *theirs = (struct queue_pair_name){.qpn = peer_qpn, .lid = call->port ? 0 : self->terms.peer_port.lid};
    memcpy(ours->gid, call->port ? call->local_gid : self->port->card.gid, sizeof ours->gid);
    memcpy(theirs->gid, call->port ? call->peer_gid : self->terms.peer_port.gid, sizeof theirs->gid);
}

static uint64_t answer_time(void)
{
    return conf_settings()->cm_timeout_ms * MILLISECOND;
}

/* Then the hosts are only busy. */
static bool others_get_through(uint64_t now)
{
    return now - last_opening < 3 * answer_time();
}

void handshake_await(struct verbs_channel *self, enum phase phase)
{
    self->phase = phase;
    self->reprieves = 0;
    timer_set(&self->timer, clock_now() + answer_time());
}

static void hang_up(struct verbs_channel *self)
{
    if (self->call)
        self->call->manager->hang_up(self->call);
    self->call = NULL;
}

void handshake_reset(struct verbs_channel *self)
{
    timer_set(&self->timer, NEVER);
    hang_up(self);
    queue_pair_destroy(self);
    self->terms = (struct terms){0};
    self->phase = PHASE_WAITING;
}

void handshake_end(struct verbs_channel *self)
{
    timer_set(&self->timer, NEVER);
    if (dials(self))
        dialler_end(self);
    else
        listener_end(self);
    if (self->call && !self->call->manager->route)
        hang_up(self);
}

void handshake_fail(struct verbs_channel *self, enum reason reason)
{
    handshake_end(self);
    self->phase = PHASE_FAILED;
    trust_log_remedy(self, reason);
    channel_failed(&self->channel, reason);
}

static const char *list_managers(unsigned mask, char text[32])
{
    size_t length = 0;
    for (unsigned id = 0; id < MANAGER_COUNT; id++)
        if (mask & 1U << id)
            length += (size_t)snprintf(text + length, 32 - length, "%s%s", length ? "," : "", manager_names[id]);
    return length ? text : "none";
}

static void log_mismatch(const struct verbs_channel *self, enum refusal refusal, const struct letter *peer)
{
    struct letter own = {0};
    struct port *ports[MAX_PORTS];
    handshake_sign(self, &own);
    handshake_list_ports(self, &own, ports);
    const struct card *ours = &own.ports[0], *theirs = &peer->ports[0];
    struct address_text address = address_text(&self->meeting.peer);
    const char *peer_name = peer->host[0] ? peer->host : address.text;
    char here[32], there[32];
    if (refusal == REFUSAL_NO_MANAGER)
        log_line(LOG_AT_ERROR, "no RDMA between %s and %s (%s): no connection manager in common: %s here, %s there",
                 own.host, peer_name, reason_code(REASON_NO_MANAGER), list_managers(allowed_managers(), here),
                 list_managers(peer->managers, there));
    else
        log_line(LOG_AT_ERROR, "no RDMA between %s (%s port %u) and %s (%s port %u) (%s): %s", own.host, ours->device,
                 ours->number, peer_name, theirs->device, theirs->number, reason_code(REASON_PORTS_DIFFER),
                 pairing_obstacle(ours, theirs) ?: "a port has gone");
}

void handshake_refused(struct verbs_channel *self, enum refusal refusal, const struct letter *peer)
{
    if ((refusal == REFUSAL_NO_MANAGER || refusal == REFUSAL_PORTS_DIFFER) && host_first_complaint(&self->meeting.peer))
        log_mismatch(self, refusal, peer);
    handshake_fail(self, reason_of_refusal(refusal));
}

/* The call or the queue pair has failed: both ends start over. */
static void start_over(struct verbs_channel *self, enum ending ending)
{
    if (self->phase == PHASE_GREETING)
        port_note_trouble(self->port);
    if (dials(self))
        dialler_call_ended(self, ending);
    else
        handshake_reset(self);
}

void handshake_greet(struct verbs_channel *self, const struct region *peer_memory)
{
    struct greeting *greeting = &self->control->outbox.greeting;
    *greeting = (struct greeting){.memory = handshake_memory(self), .port = self->port->card};
    trust_prove(self, greeting);
    self->terms.greeted = true;
    lock_take(&self->sender.lock);
    sender_start(&self->sender, peer_memory);
    lock_drop(&self->sender.lock);
    sender_owe(self, DUE_GREETING);
}

static void judge(struct verbs_channel *self)
{
    struct greeting greeting = self->control->mailbox.greeting;
    if (!self->terms.greeted)
        handshake_greet(self, &greeting.memory);
    bool believed = trust_believes(self, &greeting) && greeting.memory.size == self->memory->length &&
                    !memcmp(&greeting.memory, &self->sender.peer, sizeof greeting.memory) && card_check(&greeting.port);
    if (believed)
        self->terms.peer_port = greeting.port;
    self->terms.judged = true;
    self->sender.verdict = believed ? REFUSAL_NONE : REFUSAL_WRONG_KEY;
    sender_owe(self, DUE_VERDICT);
}

static void log_route(const struct verbs_channel *self, enum manager manager)
{
    const struct card *ours = &self->port->card, *theirs = &self->terms.peer_port;
    log_line(LOG_AT_CONNECTION,
             "met %s by %s: %s port %u (vendor 0x%x part %u) to %s port %u (vendor 0x%x part %u), mtu %u, inline %u, "
             "queue %u, %s",
             address_text(&self->meeting.peer).text, manager_names[manager], ours->device, ours->number, ours->vendor,
             ours->part, theirs->device, theirs->number, theirs->vendor, theirs->part, 128U << self->terms.mtu,
             self->sender.inline_size, self->sender.depth, self->sender.by_sends ? "write and send" : "immediate data");
}

static void open_channel(struct verbs_channel *self)
{
    log_route(self, self->terms.manager);
    handshake_end(self);
    for (unsigned i = 0; i < SECRET_SIZE; i++)
        self->channel.secret[i] = self->terms.dial_nonce[i] ^ self->terms.answer_nonce[i];
    memcpy(self->channel.secret, SECRET_LEAD, sizeof SECRET_LEAD - 1);
    handshake_await(self, PHASE_OPEN);
    last_opening = clock_now();
    channel_opened(&self->channel);
    if (self->phase != PHASE_OPEN)
        return;
    /* The peer may have spoken since the stream last heard. */
    lock_take(&self->completions->lock);
    self->open = true;
    lock_drop(&self->completions->lock);
    channel_has_news(&self->channel);
    channel_wake(&self->channel);
}

void handshake_attend(struct verbs_channel *self)
{
    if (self->phase == PHASE_OFFERED || self->phase == PHASE_ANSWERED) {
        if (self->broken)
            start_over(self, ENDING_UNABLE);
        return;
    }
    if (self->phase != PHASE_GREETING)
        return;
    lock_take(&self->completions->lock);
    completions_drain(self->completions);
    bool greeted = self->inbox.greeted, judged = self->inbox.judged, broken = self->broken;
    enum refusal verdict = self->inbox.verdict;
    lock_drop(&self->completions->lock);
    if (greeted && !self->terms.judged)
        judge(self);
    if (verdict || self->sender.verdict)
        handshake_fail(self, REASON_WRONG_KEY);
    else if (judged && self->terms.judged)
        open_channel(self);
    else if (broken)
        start_over(self, ENDING_SILENT);
}

void handshake_timed_out(struct verbs_channel *self)
{
    enum phase phase = self->phase;
    handshake_attend(self);
    if (self->phase != phase || self->timer.at)
        return;
    uint64_t now = clock_now();
    if (phase == PHASE_WAITING)
        dialler_resume(self);
    else if (others_get_through(now) && self->reprieves++ < MAX_REPRIEVES)
        timer_set(&self->timer, now + answer_time());
    else
        start_over(self, ENDING_SILENT);
}

enum reason handshake_begin(struct verbs_channel *self)
{
    self->phase = PHASE_WAITING;
    self->attempt_began = clock_now();
    /* An end that neither dials nor listens cannot be moved, whatever the other end allows. */
    enum reason obstacle = tunnel_obstacle(&self->meeting);
    if (obstacle)
        return obstacle;
    self->credential = trust_credential(self->meeting.trust);
    if (dials(self))
        dialler_begin(self);
    return dials(self) || listener_begin(self) ? REASON_NONE : REASON_RESOURCES;
}

/* In a crowd, beginning again would cost more than finishing. A dialler that was refused has no place to lose. */
bool handshake_needs_longer(struct channel *channel)
{
    const struct verbs_channel *self = verbs_of(channel);
    uint64_t now = clock_now();
    bool has_place = !self->dialling.was_refused || self->phase != PHASE_WAITING;
    return now - self->attempt_began < LONGEST_ATTEMPT &&
           (self->phase == PHASE_GREETING || (has_place && others_get_through(now)));
}

void call_ready(struct call *call)
{
    struct verbs_channel *self = call->owner;
    if (self->phase == PHASE_CALLING)
        dialler_offer(self);
}

void call_received(struct call *call, const void *bytes, size_t size)
{
    struct verbs_channel *self = call->owner;
    struct letter letter;
    enum reason flaw = letter_decode(&letter, bytes, size);
    if (!self)
        listener_take_offer(call, &letter, flaw);
    else if (self->phase != PHASE_OFFERED && self->phase != PHASE_ANSWERED)
        return;
    else if (flaw == REASON_VERSION)
        handshake_fail(self, flaw);
    else if (flaw || memcmp(letter.dial_nonce, self->terms.dial_nonce, NONCE_SIZE) != 0)
        start_over(self, ENDING_UNABLE);
    else if (dials(self))
        dialler_receive(self, &letter);
    else
        listener_receive(self, &letter);
}

void call_ended(struct call *call, enum ending ending)
{
    struct verbs_channel *self = call->owner;
    if (!self) {
        call->manager->hang_up(call);
    } else if (self->phase < PHASE_GREETING) {
        start_over(self, ending);
    } else {
        /* A routed call is the link itself, and what came over it still counts. Any other has done its job. */
        if (call->manager->route && self->completions) {
            lock_take(&self->completions->lock);
            completions_drain(self->completions);
            verbs_break(self);
            lock_drop(&self->completions->lock);
        }
        hang_up(self);
    }
}
