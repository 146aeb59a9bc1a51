#include "sdp_core/verbs/parking.h"

#include "common/log/log.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/verbs/bulk.h"
#include "sdp_core/verbs/completions.h"
#include "sdp_core/verbs/handshake.h"
#include "sdp_core/verbs/sender.h"

/* The client's end gives a channel up first, so that it claims none that the server's has destroyed. */
#define CLIENT_PARKING_TIME (2 * SECOND)
#define SERVER_PARKING_TIME (3 * SECOND)
/* After this the peer must prove the key anew, which may have changed. */
#define PROOF_TIME (60 * SECOND)

enum { MAX_PARKED = 64, MAX_ORPHANS = 2 };

/* The latest first. */
static LIST_HEAD(, verbs_channel) parked, attempts;
static unsigned parked_count, orphans;
static uint64_t distrusted_at;

static bool is_trusted(const struct verbs_channel *self)
{
    return self->parking.proven_at > distrusted_at;
}

bool parking_has_place_for(const struct verbs_channel *self)
{
    return is_trusted(self) && clock_now() - self->parking.proven_at < PROOF_TIME && parked_count < MAX_PARKED;
}

void parking_forget(struct verbs_channel *self)
{
    struct parking *parking = &self->parking;
    if (parking->partner)
        parking->partner->parking.partner = NULL;
    if (parking->link.le_prev) {
        LIST_REMOVE(self, parking.link);
        parked_count -= self->state == CHANNEL_PARKED;
    }
    orphans -= parking->is_orphan;
    *parking = (struct parking){.proven_at = parking->proven_at, .credential = parking->credential};
}

static void forget_connection(struct verbs_channel *self)
{
    struct receiver *receiver = &self->receiver;
    struct sender *sender = &self->sender;
    struct control_block *control = self->queue_pair.control;
    bulk_end(self);
    lock_take(&receiver->completions->lock);
    completions_disarm(receiver, ~0U);
    memset(&receiver->inbox, 0, offsetof(struct inbox, reuse));
    receiver->stamp_offset = receiver->stamp = 0;
    receiver->frozen = receiver->sealed = false;
    receiver->broken = false;
    control->mailbox.freeze = control->read_back = (struct freeze){0};
    lock_take(&sender->lock);
    memset(&sender->burst, 0, sizeof *sender - offsetof(struct sender, burst));
    sender->quick_end = 0;
    lock_drop(&sender->lock);
    lock_drop(&receiver->completions->lock);
    self->zcopy = (struct zcopy){.peer_accepts = self->zcopy.peer_accepts, .link_is_fast = self->zcopy.link_is_fast};
    self->channel.out = (struct outgoing){0};
    self->channel.in = (struct incoming){0};
    self->channel.zero_copied = 0;
    self->signals = 0;
}

void parking_enter(struct verbs_channel *self)
{
    forget_connection(self);
    self->state = CHANNEL_PARKED;
    LIST_INSERT_HEAD(&parked, self, parking.link);
    parked_count++;
    bool is_client = self->queue_pair.role == ROLE_CLIENT;
    timer_set(&self->timer, clock_now() + (is_client ? CLIENT_PARKING_TIME : SERVER_PARKING_TIME));
}

struct verbs_channel *parking_oldest(void)
{
    struct verbs_channel *oldest = NULL;
    list_for_each (self, LIST_FIRST(&parked), parking.link.le_next)
        oldest = self->parking.partner ? oldest : self;
    return oldest;
}

static const union address *server_of(const struct queue_pair *queue_pair)
{
    return queue_pair->role == ROLE_SERVER ? &queue_pair->local : &queue_pair->peer;
}

static const union address *client_of(const struct queue_pair *queue_pair)
{
    return queue_pair->role == ROLE_SERVER ? &queue_pair->peer : &queue_pair->local;
}

/* The peer has shown all that a handshake for this attempt would ask of it: its address, and that credential. */
static bool may_serve(const struct verbs_channel *self, const struct verbs_channel *attempt)
{
    const struct queue_pair *ours = &self->queue_pair, *wanted = &attempt->queue_pair;
    return ours->role == wanted->role && address_same_host(&ours->local, &wanted->local) &&
           address_same_host(&ours->peer, &wanted->peer) &&
           address_port(server_of(ours)) == address_port(server_of(wanted)) && is_trusted(self) &&
           self->parking.credential == attempt->handshake->credential && !self->receiver.failed;
}

/* An attempt is still listed, or still a partner, after its own handshake has opened it. */
static bool is_waiting(struct verbs_channel *attempt)
{
    if (attempt && attempt->state != CHANNEL_HANDSHAKING)
        parking_forget(attempt);
    return attempt && attempt->state == CHANNEL_HANDSHAKING;
}

static bool claim(struct verbs_channel *self, struct verbs_channel *attempt)
{
    struct claim claim = {
        address_port(client_of(&attempt->queue_pair)), address_port(server_of(&attempt->queue_pair)), {0}};
    if (!handshake_nonce(claim.secret))
        return false;
    lock_take(&self->receiver.completions->lock);
    bool may_claim = reuse_claim(&self->receiver.inbox.reuse);
    lock_drop(&self->receiver.completions->lock);
    if (!may_claim)
        return false;
    self->parking.partner = attempt;
    attempt->parking.partner = self;
    memcpy(self->channel.secret, claim.secret, SECRET_SIZE);
    lock_take(&self->sender.lock);
    self->queue_pair.control->outbox.claim = claim;
    self->sender.generation = self->receiver.inbox.reuse.generation;
    lock_drop(&self->sender.lock);
    sender_schedule(&self->sender, DUE_CLAIM);
    return true;
}

bool parking_begin_attempt(struct verbs_channel *attempt)
{
    bool is_server = attempt->queue_pair.role == ROLE_SERVER, expects_claim = false;
    if (is_server)
        LIST_INSERT_HEAD(&attempts, attempt, parking.link);
    list_for_each (self, LIST_FIRST(&parked), parking.link.le_next) {
        if (!may_serve(self, attempt))
            continue;
        completions_attend(&self->receiver);
        if (!is_server && !is_waiting(self->parking.partner) && claim(self, attempt))
            return true;
        if (is_server) /* the claim may be here already */
            work_schedule(&self->work);
        expects_claim |= is_server;
    }
    return expects_claim;
}

bool parking_adopt(struct verbs_channel *attempt)
{
    /* A client cannot begin to listen without its socket; and if it has claimed, a channel is parked already. */
    bool is_needed =
        attempt->queue_pair.role == ROLE_SERVER || (attempt->handshake->is_started && !attempt->parking.partner);
    parking_forget(attempt);
    if (!attempt->channel.more_will_follow || !is_needed || orphans == MAX_ORPHANS ||
        attempt->handshake->phase == PHASE_ENDED || clock_now() - attempt->attempt_began >= ORPHAN_TIME)
        return false;
    attempt->parking.is_orphan = true;
    orphans++;
    if (attempt->handshake->is_started)
        timer_set(&attempt->timer, attempt->attempt_began + ORPHAN_TIME);
    return true;
}

/* The channel takes the attempt's place. */
static void reopen(struct verbs_channel *self, struct verbs_channel *attempt)
{
    parking_forget(self);
    parking_forget(attempt);
    self->queue_pair.local = attempt->queue_pair.local;
    self->queue_pair.peer = attempt->queue_pair.peer;
    self->channel.stream = attempt->channel.stream;
    self->channel.is_reused = true;
    self->attempt_began = attempt->attempt_began;
    handshake_abandon(attempt->handshake);
    lock_take(&self->sender.lock);
    self->sender.is_closed = false;
    lock_drop(&self->sender.lock);
    log_line(LOG_AT_CONNECTION, "connected to %s by a parked queue pair on %s",
             address_text(&self->queue_pair.peer).text, self->queue_pair.device);
    handshake_open_channel(self);
}

static void take_acceptance(struct verbs_channel *self)
{
    lock_take(&self->receiver.completions->lock);
    enum acceptance acceptance = reuse_take_acceptance(&self->receiver.inbox.reuse);
    lock_drop(&self->receiver.completions->lock);
    if (acceptance == ACCEPTED_LATEST && is_waiting(self->parking.partner)) {
        reopen(self, self->parking.partner);
    } else if (acceptance) {
        parking_forget(self);
        self->state = CHANNEL_CLOSED;
        work_schedule(&self->work);
    }
}

/* Once this end has sent a hello, the client's may open that attempt's own channel. */
static bool accept_for(struct verbs_channel *self, const struct verbs_channel *attempt)
{
    if (attempt->handshake->phase >= PHASE_AUTHENTICATING || !may_serve(self, attempt))
        return false;
    struct reuse *reuse = &self->receiver.inbox.reuse;
    lock_take(&self->receiver.completions->lock);
    bool accepts = reuse_accept(reuse, address_port(client_of(&attempt->queue_pair)),
                                address_port(server_of(&attempt->queue_pair)));
    if (accepts) {
        memcpy(self->channel.secret, reuse->claim.secret, SECRET_SIZE);
        self->sender.generation = reuse->generation;
    }
    lock_drop(&self->receiver.completions->lock);
    return accepts;
}

static void answer_claim(struct verbs_channel *self)
{
    lock_take(&self->receiver.completions->lock);
    completions_drain(self->receiver.completions);
    bool is_claimed = self->receiver.inbox.reuse.is_claimed;
    lock_drop(&self->receiver.completions->lock);
    list_for_each (attempt, is_claimed ? LIST_FIRST(&attempts) : NULL, parking.link.le_next) {
        if (is_waiting(attempt) && accept_for(self, attempt)) {
            sender_schedule(&self->sender, DUE_ACCEPT);
            reopen(self, attempt);
            return;
        }
    }
}

bool parking_process(struct verbs_channel *self)
{
    if (self->receiver.failed || !is_trusted(self))
        return false;
    if (self->queue_pair.role == ROLE_CLIENT)
        take_acceptance(self);
    else
        answer_claim(self);
    return true;
}

void parking_distrust_all(void)
{
    distrusted_at = clock_now();
    list_for_each (self, LIST_FIRST(&parked), parking.link.le_next)
        work_schedule(&self->work);
}

void parking_forked(void)
{
    LIST_INIT(&parked);
    LIST_INIT(&attempts);
    parked_count = orphans = 0;
}
