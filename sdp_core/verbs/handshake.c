#include "sdp_core/verbs/handshake.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/utsname.h>

#include "common/log/log.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/cm/pairing.h"
#include "sdp_core/verbs/completions.h"
#include "sdp_core/verbs/hosts.h"
#include "sdp_core/verbs/report.h"
#include "sdp_core/verbs/sender.h"
#include "sdp_core/verbs/tunnel.h"
#include "sdp_core/verbs/zcopy.h"

#define LONGEST_ATTEMPT (600 * SECOND)
enum { MAX_EXTENSIONS = 4 };

static uint64_t last_opening;

static bool is_connector(const struct handshake *self)
{
    return self->rendezvous.role == ROLE_SERVER;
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

void handshake_describe_self(const struct handshake *self, struct cm_message *message)
{
    struct utsname names = {0};
    SYS(uname, &names);
    memcpy(message->host, names.nodename, sizeof message->host - 1);
    message->credential = (uint8_t)self->credential;
    message->flags =
        (uint8_t)((self->queue_pair->owns_receives ? WANTS_SENDS : 0) | (zcopy_is_on() ? ACCEPTS_ZCOPY : 0));
    message->qpn = self->queue_pair->port ? self->verbs->receiver.qpn : 0;
    if (self->queue_pair->memory)
        message->memory = region_of(self->queue_pair->memory);
}

unsigned handshake_list_ports(const struct handshake *self, struct cm_message *message, struct port *ports[MAX_PORTS])
{
    message->port_count = (uint8_t)ports_by_preference(ports, handshake_seed(self));
    /* Those that have failed towards this host go last, in the order of their failures. */
    const struct failed_rails *failed = host_failed_rails(&self->rendezvous.peer);
    for (unsigned i = 1; i < message->port_count; i++) {
        struct port *port = ports[i];
        uint64_t failed_at = pairing_last_failure(failed, &port->info, NULL);
        unsigned place = i;
        for (; place && failed_at < pairing_last_failure(failed, &ports[place - 1]->info, NULL); place--)
            ports[place] = ports[place - 1];
        ports[place] = port;
    }
    for (unsigned i = 0; i < message->port_count; i++)
        message->ports[i] = port_info_for(ports[i], &self->rendezvous.local);
    return message->port_count;
}

void handshake_name_ends(struct handshake *self, uint32_t peer_qpn)
{
    const struct cm_connection *cm = self->queue_pair->cm;
    struct queue_pair_name *ours = &self->terms.names[self->rendezvous.role];
    struct queue_pair_name *theirs = &self->terms.names[!self->rendezvous.role];
    *ours = (struct queue_pair_name){.qpn = self->verbs->receiver.qpn,
                                     .lid = cm->port ? 0 : self->queue_pair->port->info.lid};
    *theirs = (struct queue_pair_name){.qpn = peer_qpn, .lid = cm->port ? 0 : self->terms.peer_port.lid};
    struct port_info own_port = port_info_for(self->queue_pair->port, &self->rendezvous.local);
    memcpy(ours->gid, cm->port ? cm->local_gid : own_port.gid, sizeof ours->gid);
    memcpy(theirs->gid, cm->port ? cm->peer_gid : self->terms.peer_port.gid, sizeof theirs->gid);
}

static uint64_t reply_time(void)
{
    return conf_settings()->cm_timeout_ms * MILLISECOND;
}

/* Then the hosts are only busy. */
static bool others_get_through(uint64_t now)
{
    return now - last_opening < 3 * reply_time();
}

void handshake_await(struct handshake *self, enum phase phase)
{
    self->phase = phase;
    self->extensions = 0;
    timer_set(&self->timer, clock_now() + reply_time());
}

void handshake_reset(struct handshake *self)
{
    timer_set(&self->timer, NEVER);
    queue_pair_destroy(self->queue_pair);
    self->terms = (struct terms){0};
    self->phase = PHASE_WAITING;
}

static void stop(struct handshake *self)
{
    timer_set(&self->timer, NEVER);
    if (is_connector(self))
        connector_end(self);
    else
        listener_end(self);
    if (self->queue_pair->cm && !self->queue_pair->cm->manager->route)
        queue_pair_release_cm(self->queue_pair);
}

void handshake_destroy(struct verbs_channel *verbs)
{
    if (!verbs->handshake)
        return;
    stop(verbs->handshake);
    free(verbs->handshake);
    verbs->handshake = NULL;
}

void handshake_abandon(struct handshake *self)
{
    self->phase = PHASE_ENDED;
    self->verbs->state = CHANNEL_CLOSED;
    work_schedule(&self->verbs->work);
}

void handshake_fail(struct handshake *self, enum reason reason)
{
    stop(self);
    self->phase = PHASE_ENDED;
    reason = self->declines ?: reason;
    trust_log_remedy(self, reason);
    if (self->verbs->parking.is_orphan)
        handshake_abandon(self);
    else if (self->verbs->state == CHANNEL_HANDSHAKING)
        path_events.failed(&self->verbs->channel, reason);
}

static const char *list_managers(unsigned mask, char text[32])
{
    size_t length = 0;
    for (unsigned id = 0; id < MANAGER_COUNT; id++)
        if (mask & 1U << id)
            length += (size_t)snprintf(text + length, 32 - length, "%s%s", length ? "," : "", manager_names[id]);
    return length ? text : "none";
}

static void log_mismatch(const struct handshake *self, enum refusal refusal, const struct cm_message *peer)
{
    struct cm_message own = {0};
    struct port *ports[MAX_PORTS];
    handshake_describe_self(self, &own);
    handshake_list_ports(self, &own, ports);
    const struct port_info *ours = &own.ports[0], *theirs = &peer->ports[0];
    struct address_text address = address_text(&self->rendezvous.peer);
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

void handshake_word_decline(struct cm_message *message, enum reason reason)
{
    message->kind = CM_REFUSAL;
    message->refusal = REFUSAL_DECLINED;
    snprintf(message->reason, sizeof message->reason, "%s", reason_code(reason));
}

void handshake_refused(struct handshake *self, enum refusal refusal, const struct cm_message *peer)
{
    if (peer->kind == CM_REFUSAL && (refusal == REFUSAL_DECLINED || refusal == REFUSAL_RESOURCES))
        self->verbs->channel.peer_reason =
            refusal == REFUSAL_DECLINED ? reason_of_code(peer->reason) : REASON_RESOURCES;
    if ((refusal == REFUSAL_NO_MANAGER || refusal == REFUSAL_PORTS_DIFFER) &&
        host_first_mismatch(&self->rendezvous.peer))
        log_mismatch(self, refusal, peer);
    handshake_fail(self, reason_of_refusal(refusal));
}

void handshake_start_over(struct handshake *self, enum ending ending)
{
    if (self->phase == PHASE_AUTHENTICATING) {
        self->verbs->channel.setback = REASON_UNREACHABLE;
        host_rail_failed(&self->rendezvous.peer, self->queue_pair->rail);
    }
    if (is_connector(self))
        connector_cm_ended(self, ending);
    else
        handshake_reset(self);
}

void handshake_send_hello(struct handshake *self, const struct region *peer_memory)
{
    struct hello *hello = &self->queue_pair->control->outbox.hello;
    *hello = (struct hello){.memory = region_of(self->queue_pair->memory),
                            .ring_size = self->verbs->channel.in_ring.size,
                            .port = self->queue_pair->port->info};
    trust_prove(self, hello);
    self->terms.has_hello = true;
    lock_take(&self->verbs->sender.lock);
    sender_start(&self->verbs->sender, peer_memory);
    lock_drop(&self->verbs->sender.lock);
    sender_schedule(&self->verbs->sender, DUE_HELLO);
}

static void verify_hello(struct handshake *self)
{
    struct hello hello = self->queue_pair->control->mailbox.hello;
    if (!self->terms.has_hello)
        handshake_send_hello(self, &hello.memory);
    bool valid = trust_verify(self, &hello) && hello.memory.size == self->queue_pair->memory->length &&
                 hello.ring_size == self->verbs->channel.in_ring.size &&
                 !memcmp(&hello.memory, &self->verbs->sender.peer_control, sizeof hello.memory) &&
                 port_info_check(&hello.port);
    if (valid) {
        self->terms.peer_port = hello.port;
        self->queue_pair->rail.theirs = pairing_port_id(&hello.port);
    }
    self->terms.has_verdict = true;
    self->verbs->sender.verdict = valid ? REFUSAL_NONE : REFUSAL_WRONG_KEY;
    sender_schedule(&self->verbs->sender, DUE_VERDICT);
}

static void log_route(const struct handshake *self, enum manager manager)
{
    const struct port_info *ours = &self->queue_pair->port->info, *theirs = &self->terms.peer_port;
    log_line(LOG_AT_CONNECTION,
             "connected to %s by %s: %s port %u (vendor 0x%x part %u) to %s port %u (vendor 0x%x part %u), mtu %u, "
             "inline %u, queue %u, %s",
             address_text(&self->rendezvous.peer).text, manager_names[manager], ours->device, ours->number,
             ours->vendor, ours->part, theirs->device, theirs->number, theirs->vendor, theirs->part,
             128U << self->terms.mtu, self->verbs->sender.inline_size, self->verbs->sender.depth,
             self->verbs->sender.by_sends ? "write and send" : "immediate data");
}

/* Frees the handshake. */
static void open_channel(struct handshake *self)
{
    struct verbs_channel *verbs = self->verbs;
    log_route(self, self->terms.manager);
    for (unsigned i = 0; i < SECRET_SIZE; i++)
        verbs->channel.secret[i] = self->terms.request_nonce[i] ^ self->terms.reply_nonce[i];
    verbs->zcopy.peer_accepts = self->terms.peer_flags & ACCEPTS_ZCOPY;
    verbs->parking.proven_at = verbs->attempt_began;
    verbs->parking.credential = self->credential;
    last_opening = clock_now();
    if (verbs->parking.is_orphan) {
        handshake_abandon(self);
        return;
    }
    handshake_destroy(verbs);
    handshake_open_channel(verbs);
}

void handshake_open_channel(struct verbs_channel *verbs)
{
    verbs->state = CHANNEL_OPEN;
    timer_set(&verbs->timer, clock_now() + reply_time());
    path_events.opened(&verbs->channel);
    if (verbs->state != CHANNEL_OPEN)
        return;
    /* Control messages may have arrived since the stream last looked. */
    lock_take(&verbs->receiver.completions->lock);
    verbs->receiver.open = true;
    lock_drop(&verbs->receiver.completions->lock);
    channel_peer_changed(&verbs->channel);
    path_events.wake(&verbs->channel);
}

void handshake_process(struct handshake *self)
{
    if (handshake_is_blocked(self))
        return;
    if (self->phase == PHASE_REQUESTED || self->phase == PHASE_REPLIED) {
        if (self->verbs->receiver.broken)
            handshake_start_over(self, ENDING_UNABLE);
        return;
    }
    if (self->phase != PHASE_AUTHENTICATING)
        return;
    lock_take(&self->verbs->receiver.completions->lock);
    completions_drain(self->verbs->receiver.completions);
    bool has_hello = self->verbs->receiver.inbox.has_hello, has_verdict = self->verbs->receiver.inbox.has_verdict,
         broken = self->verbs->receiver.broken;
    enum refusal verdict = self->verbs->receiver.inbox.verdict;
    lock_drop(&self->verbs->receiver.completions->lock);
    if (has_hello && !self->terms.has_verdict)
        verify_hello(self);
    if (verdict || self->verbs->sender.verdict)
        handshake_fail(self, REASON_WRONG_KEY);
    else if (has_verdict && self->terms.has_verdict)
        open_channel(self);
    else if (broken)
        handshake_start_over(self, ENDING_SILENT);
}

static void timed_out(struct timer *timer)
{
    struct handshake *self = CONTAINER_OF(timer, struct handshake, timer);
    const struct verbs_channel *verbs = self->verbs;
    if (handshake_is_blocked(self)) {
        if (is_connector(self))
            connector_is_overdue(self);
        return;
    }
    enum phase phase = self->phase;
    handshake_process(self);
    if (!verbs->handshake || phase == PHASE_ENDED || self->phase != phase || self->timer.at)
        return;
    uint64_t now = clock_now();
    if (phase == PHASE_WAITING)
        connector_resume(self);
    else if (others_get_through(now) && self->extensions++ < MAX_EXTENSIONS)
        timer_set(&self->timer, now + reply_time());
    else
        handshake_start_over(self, ENDING_SILENT);
}

/* Among many handshakes, beginning again would cost more than finishing. A connector that was refused has no place to
 * lose. */
bool handshake_needs_longer(struct channel *channel)
{
    const struct handshake *self = verbs_of(channel)->handshake;
    if (!self || self->declines)
        return false;
    uint64_t now = clock_now();
    bool has_place = !self->connecting.was_refused || self->phase != PHASE_WAITING;
    return now - self->verbs->attempt_began < LONGEST_ATTEMPT &&
           (self->phase == PHASE_AUTHENTICATING || (has_place && others_get_through(now)));
}

/* NULL if the CM connection has no channel yet, or has outlasted its handshake. */
static struct handshake *handshake_of(const struct cm_connection *cm)
{
    const struct verbs_channel *verbs = cm->owner;
    return verbs ? verbs->handshake : NULL;
}

static void cm_ready(struct cm_connection *cm)
{
    struct handshake *self = handshake_of(cm);
    if (self && self->phase == PHASE_CONNECTING)
        connector_send_request(self);
}

static void cm_received(struct cm_connection *cm, const void *bytes, size_t size)
{
    struct handshake *self = handshake_of(cm);
    if (self && step_holds_message(self, bytes, size))
        return;
    struct cm_message message;
    enum reason flaw = cm_message_decode(&message, bytes, size);
    if (!cm->owner)
        listener_take_request(cm, &message, flaw);
    else if (!self || (self->phase != PHASE_REQUESTED && self->phase != PHASE_REPLIED))
        return;
    else if (flaw == REASON_VERSION)
        handshake_fail(self, flaw);
    else if (flaw || memcmp(message.request_nonce, self->terms.request_nonce, NONCE_SIZE) != 0)
        handshake_start_over(self, ENDING_UNABLE);
    else if (is_connector(self))
        connector_receive(self, &message);
    else
        listener_receive(self, &message);
}

static void cm_ended(struct cm_connection *cm, enum ending ending)
{
    struct verbs_channel *verbs = cm->owner;
    if (handshake_of(cm) && step_holds_ending(verbs->handshake, ending))
        return;
    if (!verbs) {
        cm->manager->disconnect(cm);
    } else if (verbs->handshake && verbs->handshake->phase < PHASE_AUTHENTICATING) {
        handshake_start_over(verbs->handshake, ending);
    } else {
        /* A routed CM connection is the link itself, and what came over it still counts. Any other has done its job. */
        struct completions *queue = verbs->receiver.completions;
        if (cm->manager->route && queue) {
            lock_take(&queue->lock);
            completions_drain(queue);
            verbs_break(verbs);
            lock_drop(&queue->lock);
        }
        queue_pair_release_cm(&verbs->queue_pair);
    }
}

static bool begin(struct verbs_channel *verbs, const struct rendezvous *rendezvous, enum reason declines)
{
    struct handshake *self = verbs->handshake = calloc(1, sizeof *self);
    if (!self)
        return false;
    cm_handlers = (struct cm_handlers){cm_ready, cm_received, cm_ended};
    self->verbs = verbs;
    self->queue_pair = &verbs->queue_pair;
    self->rendezvous = *rendezvous;
    self->timer.due = timed_out;
    self->declines = verbs->channel.setback = declines;
    if (!declines)
        self->credential = trust_credential(rendezvous->trust);
    return true;
}

bool handshake_start(struct handshake *self)
{
    self->is_started = true;
    if (is_connector(self))
        connector_begin(self);
    return is_connector(self) || listener_begin(self);
}

enum reason handshake_begin(struct verbs_channel *verbs, const struct rendezvous *rendezvous)
{
    /* An end that offers no queue pair cannot be moved, whatever the other end allows. */
    enum reason obstacle = tunnel_obstacle(rendezvous);
    if (obstacle)
        return obstacle;
    return begin(verbs, rendezvous, REASON_NONE) ? REASON_NONE : REASON_RESOURCES;
}

bool handshake_begin_declining(struct verbs_channel *verbs, const struct rendezvous *rendezvous, enum reason reason)
{
    return begin(verbs, rendezvous, reason) && handshake_start(verbs->handshake);
}
