/* The verbs path: the life of a channel, and its control messages. docs/fabrics.md describes the whole. */
#include "common/log/log.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/seccomp.h"
#include "sdp_core/verbs/barrier.h"
#include "sdp_core/verbs/budget.h"
#include "sdp_core/verbs/bulk.h"
#include "sdp_core/verbs/completions.h"
#include "sdp_core/verbs/data.h"
#include "sdp_core/verbs/handshake.h"
#include "sdp_core/verbs/hosts.h"
#include "sdp_core/verbs/parking.h"
#include "sdp_core/verbs/report.h"
#include "sdp_core/verbs/sender.h"
#include "sdp_core/verbs/zcopy.h"

#include <linux/fcntl.h>

#define DRAIN_TIME SECOND
/* How long a handshake is put off while a parked channel may take its place. */
#define CLAIM_TIME (5 * MILLISECOND)
/* And how long if that channel would have to give way to it. */
#define LONGEST_CLAIM_TIME (250 * MILLISECOND)
/* Adapters stay open this long after the last channel. */
#define LINGER_TIME (3 * SECOND)

static void linger_ended(struct timer *timer);

extern const struct path verbs_path;

static struct pool pool = {.size = sizeof(struct verbs_channel)};
static LIST_HEAD(, verbs_channel) channels;
static struct timer linger = {.due = linger_ended};

static void release_all(bool for_good)
{
    timer_set(&linger, NEVER);
    for (unsigned id = 0; id < MANAGER_COUNT; id++)
        managers[id]->retire();
    completions_retire();
    adapters_close(for_good);
}

static void linger_ended(struct timer *timer)
{
    (void)timer;
    if (!blocking_is_idle())
        timer_set(&linger, clock_now() + LINGER_TIME);
    else if (LIST_EMPTY(&channels))
        release_all(false);
}

static void destroy(struct verbs_channel *self)
{
    parking_forget(self);
    handshake_destroy(self);
    timer_set(&self->timer, NEVER);
    if (self->receiver.failed && self->queue_pair.port && !self->receiver.inbox.reuse.peer_left &&
        !(self->receiver.inbox.controls & CONTROL_DONE))
        host_rail_failed(&self->queue_pair.peer, self->queue_pair.rail);
    queue_pair_destroy(&self->queue_pair);
    self->state = CHANNEL_FREE;
    LIST_REMOVE(self, link);
    pool_give(&pool, self);
    if (LIST_EMPTY(&channels))
        timer_set(&linger, clock_now() + LINGER_TIME);
}

enum progress { DRAINING, FINISHED, REUSABLE };

static enum progress progress_of(struct verbs_channel *self, bool parks)
{
    struct sender *sender = &self->sender;
    const struct reuse *reuse = &self->receiver.inbox.reuse;
    if (!self->receiver.completions)
        return FINISHED;
    lock_take(&self->receiver.completions->lock);
    completions_drain(self->receiver.completions);
    lock_take(&sender->lock);
    enum progress progress = DRAINING;
    if (self->receiver.failed || !sender->live || (reuse->peer_left && !(parks && reuse->peer_parks)))
        progress = FINISHED;
    else if (!sender->due && sender->completed == sender->posted && !sender->idle_is_in_flight &&
             (!parks || reuse_may_park(reuse)))
        progress = parks ? REUSABLE : FINISHED;
    lock_drop(&sender->lock);
    lock_drop(&self->receiver.completions->lock);
    return progress == DRAINING && clock_now() - self->drain_began >= DRAIN_TIME ? FINISHED : progress;
}

static void say_bye(struct verbs_channel *self)
{
    parking_forget(self);
    handshake_destroy(self);
    self->state = CHANNEL_DRAINING;
    self->drain_began = clock_now();
    if (!self->sender.live || self->receiver.failed)
        return;
    sender_close(&self->sender, parking_has_place_for(self));
    completions_attend(&self->receiver);
}

static void finish_closing(struct verbs_channel *self)
{
    if (self->bulk.pinning.is_pending || (self->handshake && handshake_is_blocked(self->handshake)))
        return; /* its work is scheduled when that ends */
    if (self->state == CHANNEL_CLOSED)
        say_bye(self);
    uint64_t now = clock_now();
    enum progress progress = progress_of(self, self->sender.parks);
    if (progress == DRAINING) {
        timer_set(&self->timer, now + (now - self->drain_began) + MILLISECOND);
    } else if (progress == REUSABLE) {
        parking_enter(self);
        work_schedule(&self->work);
    } else {
        destroy(self);
    }
}

static void serve(struct verbs_channel *self)
{
    bulk_process(self);
    if (self->sender.stalled)
        sender_schedule(&self->sender, 0);
}

static void process(struct work_item *work)
{
    struct verbs_channel *self = CONTAINER_OF(work, struct verbs_channel, work);
    if (self->state >= CHANNEL_CLOSED)
        finish_closing(self);
    else if (self->handshake)
        handshake_process(self->handshake);
    else if (self->state == CHANNEL_PARKED && !parking_process(self))
        destroy(self);
    else if (self->state == CHANNEL_OPEN)
        serve(self);
}

/* An end that waits for READY or START has nothing in flight, so it would never learn that the peer has fenced. */
static void probe_unfinished_move(struct verbs_channel *self)
{
    lock_take(&self->receiver.completions->lock);
    bool waits = ~self->receiver.inbox.controls & (CONTROL_READY | CONTROL_START) && !self->receiver.broken;
    lock_drop(&self->receiver.completions->lock);
    if (!waits)
        return;
    sender_schedule(&self->sender, DUE_PROBE);
    uint64_t now = clock_now();
    timer_set(&self->timer, now + (now - self->attempt_began));
}

static bool start_handshake(struct verbs_channel *self)
{
    while (!budget_has_room() && parking_oldest()) {
        log_line(LOG_AT_CONNECTION, "a parked queue pair gives way to %s", address_text(&self->queue_pair.peer).text);
        destroy(parking_oldest());
    }
    return budget_has_room() && handshake_start(self->handshake);
}

static void start_or_give_up(struct verbs_channel *self)
{
    uint64_t now = clock_now();
    if (self->parking.partner && !budget_has_room()) {
        if (now - self->attempt_began < LONGEST_CLAIM_TIME) {
            timer_set(&self->timer, now + CLAIM_TIME);
            return;
        }
        parking_forget(self);
    }
    if (self->handshake->is_started)
        handshake_abandon(self->handshake);
    else if (!start_handshake(self) && !self->parking.partner) /* the claim may yet be accepted */
        handshake_fail(self->handshake, REASON_RESOURCES);
    else if (self->parking.is_orphan)
        timer_set(&self->timer, self->attempt_began + ORPHAN_TIME);
}

static void time_is_up(struct timer *timer)
{
    struct verbs_channel *self = CONTAINER_OF(timer, struct verbs_channel, timer);
    if (self->state >= CHANNEL_CLOSED)
        finish_closing(self);
    else if (self->state == CHANNEL_PARKED)
        destroy(self);
    else if (self->state == CHANNEL_HANDSHAKING)
        start_or_give_up(self);
    else
        probe_unfinished_move(self);
}

static bool is_local(const struct rendezvous *rendezvous)
{
    return address_is_loopback(&rendezvous->peer) || address_same_host(&rendezvous->local, &rendezvous->peer);
}

static enum reason obstacle(const struct rendezvous *rendezvous)
{
    if (is_local(rendezvous))
        return REASON_NO_PATH;
    if (verbs_forbidden || seccomp_forbids(CALLS_OF_VERBS))
        return REASON_FORBIDDEN;
    if (LIST_EMPTY(&channels))
        timer_set(&linger, clock_now() + LINGER_TIME);
    return adapters_scan() ? REASON_NONE : REASON_NO_DEVICE;
}

static void prepare(struct verbs_channel *self, const struct rendezvous *rendezvous)
{
    memset(self, 0, offsetof(struct verbs_channel, work));
    self->channel.path = &verbs_path;
    self->channel.signals = &self->signals;
    self->channel.device = self->queue_pair.device;
    self->channel.stream = rendezvous->stream;
    self->queue_pair.local = rendezvous->local;
    self->queue_pair.peer = rendezvous->peer;
    self->queue_pair.role = rendezvous->role;
    self->state = CHANNEL_HANDSHAKING;
    self->attempt_began = clock_now();
    self->timer.due = time_is_up;
    self->work.run = process;
    LIST_INSERT_HEAD(&channels, self, link);
    timer_set(&linger, NEVER);
}

static bool is_full(void)
{
    return !budget_has_room() && !parking_oldest();
}

static const char *limit_name(void)
{
    return budget_has_memory() ? "its share of the adapter's queue pairs" : "locked memory, ulimit -l";
}

static struct channel *open(const struct rendezvous *rendezvous, enum reason *why_not)
{
    *why_not = obstacle(rendezvous);
    if (*why_not)
        return NULL;
    struct verbs_channel *self = is_full() ? NULL : pool_take(&pool);
    if (!self) {
        *why_not = REASON_RESOURCES;
        return NULL;
    }
    prepare(self, rendezvous);
    *why_not = handshake_begin(self, rendezvous);
    if (!*why_not && parking_begin_attempt(self))
        timer_set(&self->timer, clock_now() + CLAIM_TIME);
    else if (!*why_not && !start_handshake(self))
        *why_not = REASON_RESOURCES;
    if (!*why_not)
        return &self->channel;
    destroy(self);
    return NULL;
}

/* Only on a host that has RDMA: others would ask after every remote peer, to no purpose. */
static struct channel *decline(const struct rendezvous *rendezvous, enum reason reason)
{
    bool may_tell = !is_local(rendezvous) && !verbs_forbidden && !seccomp_forbids(CALLS_OF_VERBS) &&
                    !SYS(faccessat, AT_FDCWD, "/sys/class/infiniband_verbs", 0);
    struct verbs_channel *self = may_tell ? pool_take(&pool) : NULL;
    if (!self)
        return NULL;
    prepare(self, rendezvous);
    if (handshake_begin_declining(self, rendezvous, reason))
        return &self->channel;
    destroy(self);
    return NULL;
}

static void close_channel(struct channel *channel)
{
    struct verbs_channel *self = verbs_of(channel);
    if (self->handshake && parking_adopt(self))
        return;
    if (self->receiver.completions) {
        lock_take(&self->receiver.completions->lock);
        self->receiver.open = false;
        completions_disarm(&self->receiver, FOR_READER | FOR_WRITER | FOR_ZCOPY);
        lock_drop(&self->receiver.completions->lock);
    }
    if (self->handshake)
        self->handshake->phase = PHASE_ENDED;
    self->state = CHANNEL_CLOSED;
    work_schedule(&self->work);
}

static void retire(void)
{
    parking_distrust_all();
    list_for_each (self, LIST_FIRST(&channels), link.le_next)
        if (self->state == CHANNEL_HANDSHAKING && self->parking.is_orphan)
            handshake_abandon(self->handshake);
    blocking_finish_all();
    list_for_each (self, LIST_FIRST(&channels), link.le_next)
        if (self->state == CHANNEL_CLOSED)
            say_bye(self);
    list_for_each (self, LIST_FIRST(&channels), link.le_next) {
        while (self->state != CHANNEL_PARKED && progress_of(self, false) == DRAINING)
            sys_sleep(100 * MICROSECOND);
        destroy(self);
    }
    release_all(true);
}

static void forked(void)
{
    LIST_INIT(&channels);
    verbs_forbidden = false;
    for (unsigned id = 0; id < MANAGER_COUNT; id++)
        managers[id]->forked();
    connector_forked();
    listener_forked();
    parking_forked();
    budget_forked();
    completions_forked();
    adapters_forked();
}

static void send_control(struct channel *channel, enum control_message message, uint64_t offset)
{
    struct verbs_channel *self = verbs_of(channel);
    struct mailbox *outbox = &self->queue_pair.control->outbox;
    if (self->receiver.sealed)
        return;
    lock_take(&self->sender.lock);
    if (message == CONTROL_START) {
        outbox->start = self->sender.start = self->sender.sent = self->sender.published = offset;
        self->zcopy.started_at = clock_now();
    } else if (message == CONTROL_AT) {
        outbox->freeze.at = self->sender.frozen_at = offset;
        outbox->freeze.check = ~offset;
    }
    lock_drop(&self->sender.lock);
    if (message == CONTROL_AT)
        completions_await(&self->receiver, FOR_READ_BACK, 0);
    sender_schedule(&self->sender, DUE_FIRST_CONTROL * message);
}

static void read_peer_state(struct channel *channel, struct peer_state *peer)
{
    struct verbs_channel *self = verbs_of(channel);
    const struct inbox *inbox = &self->receiver.inbox;
    atomic_fetch_and(&self->signals, ~(uint32_t)SIGNAL_PEER_CHANGED);
    lock_take(&self->receiver.completions->lock);
    completions_drain(self->receiver.completions);
    if (!self->receiver.sealed)
        inbox_look_for_at(&self->receiver.inbox, &self->queue_pair.control->mailbox);
    *peer = (struct peer_state){.controls = inbox->controls,
                                .start = inbox->start,
                                .at = inbox->at,
                                .arrived = inbox->received ? inbox->start + inbox->received : 0,
                                .frozen = self->receiver.frozen,
                                .idle = inbox_is_complete(inbox),
                                .broken = self->receiver.broken,
                                .corrupt = inbox->corrupt || inbox->credited > channel->out.end - channel->out.start};
    lock_drop(&self->receiver.completions->lock);
    if (peer->controls & CONTROL_GO && !self->zcopy.round_trip)
        self->zcopy.round_trip = clock_now() - self->zcopy.started_at;
}

/* The seal makes this safe even where the adapter cannot be told to stop. Behind its BYE the peer sends nothing, so
 * then the queue pair can live on. */
static void fence(struct channel *channel)
{
    struct verbs_channel *self = verbs_of(channel);
    lock_take(&self->receiver.completions->lock);
    completions_drain(self->receiver.completions);
    self->receiver.broken = self->receiver.sealed = true;
    bool stops = self->receiver.failed || !reuse_may_park(&self->receiver.inbox.reuse);
    if (stops)
        self->receiver.failed = true;
    self->queue_pair.control->mailbox.freeze.sealed = 1;
    device_barrier(); /* the seal, then the look for AT */
    inbox_look_for_at(&self->receiver.inbox, &self->queue_pair.control->mailbox);
    completions_disarm(&self->receiver, ~0U);
    lock_drop(&self->receiver.completions->lock);
    if (stops)
        queue_pair_stop(&self->queue_pair);
}

/* A receive answers an offer before it sleeps. One that is left has met poll or epoll, which need bytes in the ring. */
static void arm_reader(struct channel *channel, unsigned doorbell)
{
    (void)doorbell;
    zcopy_receive(channel, NULL, 0);
    completions_await(&verbs_of(channel)->receiver, FOR_READER, 0);
}

static void request_stamp(struct channel *channel, size_t unread)
{
    struct verbs_channel *self = verbs_of(channel);
    RELEASE(self->receiver.stamp_offset, RELAXED(self->receiver.inbox.taken) + unread);
}

static uint64_t stamp(struct channel *channel)
{
    return RELAXED(verbs_of(channel)->receiver.stamp);
}

static void arm_writer(struct channel *channel, uint64_t acked, unsigned doorbell)
{
    (void)doorbell;
    completions_await(&verbs_of(channel)->receiver, FOR_WRITER, (int64_t)(acked - channel->out.start));
}

const struct path verbs_path = {
    .name = "verbs",
    .transport = TRANSPORT_VERBS,
    .crosses_hosts = true,
    .send_tiny = verbs_send_tiny,
    .receive_tiny = verbs_receive_tiny,
    .open = open,
    .decline = decline,
    .is_full = is_full,
    .limit_name = limit_name,
    .needs_longer = handshake_needs_longer,
    .close = close_channel,
    .retire = retire,
    .forget_peers = parking_distrust_all,
    .forked = forked,
    .send_control = send_control,
    .read_peer_state = read_peer_state,
    .fence = fence,
    .publish = verbs_publish,
    .collect_credit = verbs_collect_credit,
    .send_zcopy = zcopy_send,
    .confirm_delivery = verbs_confirm_delivery,
    .arm_writer = arm_writer,
    .readable = verbs_readable,
    .take = verbs_take,
    .peek = verbs_peek,
    .receive_offer = zcopy_receive,
    .arm_reader = arm_reader,
    .request_stamp = request_stamp,
    .stamp = stamp,
};
