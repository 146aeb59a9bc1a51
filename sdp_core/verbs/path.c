/* The verbs path: the life of a channel, and its control messages. docs/fabrics.md describes the whole. */
#include "sdp_core/base/clock.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/verbs/budget.h"
#include "sdp_core/verbs/completions.h"
#include "sdp_core/verbs/handshake.h"

#define DRAIN_TIME SECOND
/* Adapters stay open this long after the last channel. */
#define LINGER_TIME (3 * SECOND)

static void linger_ended(struct timer *timer);

static struct pool pool = {.size = sizeof(struct verbs_channel)};
static LIST_HEAD(, verbs_channel) channels;
static struct timer linger = {.due = linger_ended};
static atomic_bool forbidden;

void verbs_forbid(void)
{
    forbidden = true;
}

void verbs_report(struct verbs_channel *self)
{
    if (self->open)
        channel_has_news(&self->channel);
    else
        errand_request(&self->errand);
}

void verbs_break(struct verbs_channel *self)
{
    if (!atomic_exchange(&self->broken, true))
        verbs_report(self);
}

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
    if (LIST_EMPTY(&channels))
        release_all(false);
}

static void destroy(struct verbs_channel *self)
{
    handshake_end(self);
    if (self->broken && self->port && !self->inbox.left && !(self->inbox.heard & WORD_DONE))
        port_note_failure(self->port);
    handshake_reset(self);
    self->phase = PHASE_FREE;
    LIST_REMOVE(self, link);
    pool_give(&pool, self);
    if (LIST_EMPTY(&channels))
        timer_set(&linger, clock_now() + LINGER_TIME);
}

static bool is_drained(struct verbs_channel *self)
{
    struct sender *sender = &self->sender;
    if (!self->completions)
        return true;
    lock_take(&self->completions->lock);
    completions_drain(self->completions);
    bool drained = self->broken || !sender->live || (!sender->due && sender->completed == sender->posted);
    lock_drop(&self->completions->lock);
    return drained || clock_now() - self->drain_began >= DRAIN_TIME;
}

static void say_bye(struct verbs_channel *self)
{
    handshake_end(self);
    self->phase = PHASE_DRAINING;
    self->drain_began = clock_now();
    if (self->sender.live && !self->broken)
        sender_schedule(self, DUE_BYE);
}

static void finish_closing(struct verbs_channel *self)
{
    if (self->phase == PHASE_CLOSED)
        say_bye(self);
    uint64_t now = clock_now();
    if (is_drained(self))
        destroy(self);
    else
        timer_set(&self->timer, now + (now - self->drain_began) + MILLISECOND);
}

static void process(struct errand *errand)
{
    struct verbs_channel *self = CONTAINER_OF(errand, struct verbs_channel, errand);
    if (self->phase >= PHASE_CLOSED)
        finish_closing(self);
    else
        handshake_process(self);
}

/* An end that waits for READY or START has nothing in flight, so it would never learn that the peer has fenced. */
static void probe_unfinished_move(struct verbs_channel *self)
{
    lock_take(&self->completions->lock);
    bool waits = ~self->inbox.heard & (WORD_READY | WORD_START) && !self->broken;
    lock_drop(&self->completions->lock);
    if (!waits)
        return;
    sender_schedule(self, DUE_PROBE);
    uint64_t now = clock_now();
    timer_set(&self->timer, now + (now - self->attempt_began));
}

static void time_is_up(struct timer *timer)
{
    struct verbs_channel *self = CONTAINER_OF(timer, struct verbs_channel, timer);
    if (self->phase >= PHASE_CLOSED)
        finish_closing(self);
    else if (self->phase == PHASE_OPEN)
        probe_unfinished_move(self);
    else
        handshake_timed_out(self);
}

static enum reason obstacle(const struct meeting *meeting)
{
    if (address_is_loopback(&meeting->peer) || address_same_host(&meeting->local, &meeting->peer))
        return REASON_NO_PATH;
    if (forbidden)
        return REASON_FORBIDDEN;
    if (LIST_EMPTY(&channels))
        timer_set(&linger, clock_now() + LINGER_TIME);
    return adapters_scan() ? REASON_NONE : REASON_NO_DEVICE;
}

static struct channel *meet(const struct meeting *meeting, enum reason *why_not)
{
    *why_not = obstacle(meeting);
    if (*why_not)
        return NULL;
    bool has_room = budget_has_room();
    struct verbs_channel *self = has_room || budget_make_room() ? pool_take(&pool) : NULL;
    if (!self) {
        *why_not = REASON_RESOURCES;
        return NULL;
    }
    memset(self, 0, offsetof(struct verbs_channel, errand));
    self->channel.path = &verbs_path;
    self->channel.signals = &self->signals;
    self->channel.device = self->device;
    self->channel.connection = meeting->connection;
    self->meeting = *meeting;
    self->expects_room = !has_room;
    self->timer.due = time_is_up;
    self->errand.run = process;
    LIST_INSERT_HEAD(&channels, self, link);
    *why_not = handshake_begin(self);
    if (!*why_not)
        return &self->channel;
    destroy(self);
    return NULL;
}

static void close_channel(struct channel *channel)
{
    struct verbs_channel *self = verbs_of(channel);
    if (self->completions) {
        lock_take(&self->completions->lock);
        self->open = false;
        completions_disarm(self, FOR_READER | FOR_WRITER | FOR_ZCOPY);
        lock_drop(&self->completions->lock);
    }
    self->phase = PHASE_CLOSED;
    errand_request(&self->errand);
}

static void retire(void)
{
    list_for_each (self, LIST_FIRST(&channels), link.le_next)
        if (self->phase == PHASE_CLOSED)
            say_bye(self);
    list_for_each (self, LIST_FIRST(&channels), link.le_next) {
        while (!is_drained(self))
            sys_nap(100 * MICROSECOND);
        destroy(self);
    }
    release_all(true);
}

static void forked(void)
{
    LIST_INIT(&channels);
    forbidden = false;
    for (unsigned id = 0; id < MANAGER_COUNT; id++)
        managers[id]->forked();
    connector_forked();
    listener_forked();
    budget_forked();
    completions_forked();
    adapters_forked();
}

static void say(struct channel *channel, enum word word, uint64_t offset)
{
    struct verbs_channel *self = verbs_of(channel);
    struct mailbox *outbox = &self->control->outbox;
    if (self->sealed)
        return;
    lock_take(&self->sender.lock);
    if (word == WORD_START) {
        outbox->start = self->sender.sent = self->sender.published = offset;
        self->started_at = clock_now();
    } else if (word == WORD_AT) {
        outbox->freeze.at = self->sender.frozen_at = offset;
        outbox->freeze.check = ~offset;
    }
    lock_drop(&self->sender.lock);
    if (word == WORD_AT)
        completions_await(self, FOR_READ_BACK, 0);
    sender_schedule(self, DUE_FIRST_WORD * word);
}

static void hear(struct channel *channel, struct news *news)
{
    struct verbs_channel *self = verbs_of(channel);
    const struct inbox *inbox = &self->inbox;
    atomic_fetch_and(&self->signals, ~(uint32_t)SIGNAL_NEWS);
    lock_take(&self->completions->lock);
    completions_drain(self->completions);
    if (!self->sealed)
        inbox_look_for_at(&self->inbox, &self->control->mailbox);
    *news = (struct news){.heard = inbox->heard,
                          .start = inbox->start,
                          .at = inbox->at,
                          .arrived = inbox->received ? inbox->start + inbox->received : 0,
                          .frozen = self->frozen,
                          .complete = inbox_is_complete(inbox),
                          .broken = self->broken,
                          .corrupt = inbox->corrupt || inbox->credited > channel->out.end - channel->out.start};
    lock_drop(&self->completions->lock);
    if (news->heard & WORD_GO && !self->round_trip)
        self->round_trip = clock_now() - self->started_at;
}

/* The seal makes this safe even where the adapter cannot be told to stop. */
static void fence(struct channel *channel)
{
    struct verbs_channel *self = verbs_of(channel);
    lock_take(&self->completions->lock);
    completions_drain(self->completions);
    self->broken = self->sealed = true;
    self->control->mailbox.freeze.sealed = 1;
    atomic_thread_fence(memory_order_seq_cst);
    inbox_look_for_at(&self->inbox, &self->control->mailbox);
    completions_disarm(self, ~0U);
    lock_drop(&self->completions->lock);
    queue_pair_stop(self);
}

/* A receive answers an offer before it sleeps. One that is left has met poll or epoll, which need bytes in the ring. */
static void arm_reader(struct channel *channel)
{
    zcopy_receive(channel, NULL, 0);
    completions_await(verbs_of(channel), FOR_READER, 0);
}

static void request_stamp(struct channel *channel, size_t unread)
{
    struct verbs_channel *self = verbs_of(channel);
    RELEASE(self->stamp_offset, RELAXED(self->inbox.taken) + unread);
}

static uint64_t stamp(struct channel *channel)
{
    return RELAXED(verbs_of(channel)->stamp);
}

static void arm_writer(struct channel *channel, uint64_t acked)
{
    completions_await(verbs_of(channel), FOR_WRITER, (int64_t)(acked - channel->out.start));
}

const struct path verbs_path = {
    .name = "verbs",
    .transport = TRANSPORT_VERBS,
    .crosses_hosts = true,
    .send_tiny = verbs_send_tiny,
    .receive_tiny = verbs_receive_tiny,
    .meet = meet,
    .needs_longer = handshake_needs_longer,
    .close = close_channel,
    .retire = retire,
    .forked = forked,
    .say = say,
    .hear = hear,
    .fence = fence,
    .publish = verbs_publish,
    .collect_credit = verbs_collect_credit,
    .lend = zcopy_send,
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
