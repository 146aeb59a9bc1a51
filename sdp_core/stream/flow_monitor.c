#include "sdp_core/stream/flow_monitor.h"

#include "sdp_core/base/clock.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/holders.h"

#define DORMANT_TIME (20 * SECOND)
/* A peer that has shut its direction down cannot ask for a return over TCP, and an idle writer would not notice that
 * the link has failed. So between hosts such a connection does not stay moved for long. */
#define HALF_CLOSED_TIME (3 * SECOND)
#define CONFIRMATION_TIME (5 * MILLISECOND)
#define BUSY_RETRY_TIME (10 * MILLISECOND)
/* A read this soon after the resend was waiting for it. */
#define PROMPT_READ_TIME (20 * MILLISECOND)
#define LONGEST_UNREAD_LIMIT (1000 * SECOND)

/* A little over a second, as programs that sleep for exactly one must not seem to have waited for our return. */
static _Atomic uint64_t unread_limit = 1100 * MILLISECOND;

static bool input_is_full(size_t unread)
{
    return unread >= LEAST_WINDOW;
}

static struct flow_sample take_sample(struct connection *c)
{
    struct channel *channel = c->channel;
    bool writes = c->machine.writer == WRITER_FAST;
    if (writes)
        channel->path->collect_credit(channel);
    size_t unread = c->in.fast ? channel->path->readable(channel) : 0;
    struct flow_sample sample = {
        .sent = channel->out.end,
        .acked = channel->out.acked,
        .consumed = channel->in.consumed,
        .unread = unread,
        .linger_armed = c->machine.linger_armed,
        .writer_is_blocked = writes && c->writer_is_blocked && !channel_is_writable(channel),
        .input_is_full = input_is_full(unread),
        .input_was_seen = c->input_was_seen,
    };
    c->input_was_seen = false;
    return sample;
}

/* Returns when to look again. */
static uint64_t handle_idle_writer(struct connection *c, uint64_t now)
{
    struct channel *channel = c->channel;
    if (c->machine.linger_armed) {
        machine_sender_is_idle(&c->machine);
        drive_open_sending_lane(c);
    }
    if (c->machine.linger_armed) /* across hosts the confirmation takes a round trip */
        return channel->path->crosses_hosts && now - c->flow.sent_at < SECOND ? now + CONFIRMATION_TIME : NEVER;
    if (channel->path->crosses_hosts && c->machine.reader == READER_DONE) {
        if (now - c->flow.sent_at < HALF_CLOSED_TIME)
            return c->flow.sent_at + HALF_CLOSED_TIME;
        c->returning = REASON_PEER;
        work_schedule(&c->work);
    }
    if (c->dormant)
        return NEVER;
    if (now - c->flow.sent_at < DORMANT_TIME)
        return c->flow.sent_at + DORMANT_TIME;
    c->dormant = true;
    options_keep_alive(c, false);
    if (channel->path->trim && c->machine.writer == WRITER_FAST)
        channel->path->trim(channel);
    return NEVER;
}

static void handle_busy_writer(struct connection *c, uint64_t now)
{
    struct channel *channel = c->channel;
    c->dormant = false;
    if (!channel->path->crosses_hosts || !c->machine.linger_armed || c->machine.writer != WRITER_FAST)
        return;
    options_keep_alive(c, true); /* or a firewall would forget the TCP connection */
    /* The notice also starts the reader's clock, which a writer that never pauses would leave standing. */
    if (now - c->reader_reminded_at >= SECOND) {
        c->reader_reminded_at = now;
        channel->path->confirm_delivery(channel);
    }
}

static uint64_t sample_and_act(struct connection *c, uint64_t now)
{
    struct channel *channel = c->channel;
    struct flow_sample sample = take_sample(c);
    struct flow_verdict verdict = flow_judge(&c->flow, &sample, unread_limit, now);
    if (verdict.stall) {
        c->returning = REASON_STALLED;
        c->expired_unread_limit = verdict.stall == STALL_READER ? unread_limit : 0;
        work_schedule(&c->work);
        return NEVER;
    }
    if (verdict.writer_is_idle)
        verdict.next = least(verdict.next, handle_idle_writer(c, now));
    else
        handle_busy_writer(c, now);
    if (!verdict.writer_is_idle && !sample.linger_armed)
        verdict.next = least(verdict.next, now + DORMANT_TIME);
    if (verdict.input_is_quiet && c->in.fast && channel->path->report_next_arrival) {
        channel->path->report_next_arrival(channel);
        if (channel->path->readable(channel))
            return now;
    }
    return verdict.next;
}

void flow_monitor_sample(struct connection *c)
{
    uint64_t next = NEVER;
    if (!c->returning && holders_begin_use(c)) {
        next = sample_and_act(c, clock_now());
        holders_end_use(c);
    }
    timer_set(&c->flow_timer, next);
}

static void sample_unless_busy(struct connection *c)
{
    if (!c->references || !c->channel)
        return;
    if (!connection_try_lock(c)) {
        timer_set(&c->flow_timer, clock_now() + BUSY_RETRY_TIME);
        return;
    }
    flow_monitor_sample(c);
    connection_unlock(c);
}

static void timer_due(struct timer *timer)
{
    sample_unless_busy(CONTAINER_OF(timer, struct connection, flow_timer));
}

static void work_due(struct work_item *work)
{
    sample_unless_busy(CONTAINER_OF(work, struct connection, flow_work));
}

void flow_monitor_init(struct connection *c)
{
    c->flow_timer.due = timer_due;
    c->flow_work.run = work_due;
}

void flow_monitor_start(struct connection *c)
{
    c->reader_reminded_at = clock_now();
    c->flow = (struct flow_clock){.sent_at = c->reader_reminded_at};
    c->dormant = false;
    c->expired_unread_limit = 0;
}

void flow_monitor_stop(struct connection *c)
{
    timer_set(&c->flow_timer, NEVER);
    c->returned_at = clock_now();
}

void flow_note_blocked_writer(struct connection *c)
{
    c->writer_is_blocked = true;
    if (!c->machine.linger_armed) /* then no timer runs */
        work_schedule(&c->flow_work);
    /* The regular sample would find a deadlock too, but later. */
    if (c->flow.last.input_is_full || !lock_try(&c->in.lock))
        return;
    if (c->in.fast && input_is_full(c->channel->path->readable(c->channel)))
        work_schedule(&c->flow_work);
    lock_drop(&c->in.lock);
}

bool flow_reader_waits_unseen(struct connection *c)
{
    uint64_t expired = atomic_exchange(&c->expired_unread_limit, 0);
    bool is_prompt = c->mode == MODE_MANAGED || clock_now() - c->returned_at < PROMPT_READ_TIME;
    if (expired && is_prompt && tcp_unread(c->fd))
        return true;
    if (expired >= unread_limit && expired < LONGEST_UNREAD_LIMIT)
        unread_limit = 10 * expired;
    return false;
}

void channel_has_arrivals(struct channel *channel)
{
    work_schedule(&channel->connection->flow_work);
}
