#include "sdp_core/stream/flow_monitor.h"

#include "sdp_core/base/clock.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/holders.h"

#define DORMANT_TIME (20 * SECOND)
/* Sooner, for a ring that has more than a few pages to give back. */
#define TRIM_TIME (3 * SECOND)
enum { WORTH_TRIMMING = 16 << 10 };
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

static struct flow_sample take_sample(struct stream *s)
{
    struct channel *channel = s->channel;
    bool writes = s->machine.writer == WRITER_FAST;
    if (writes)
        channel->path->collect_credit(channel);
    size_t unread = s->in.fast ? channel->path->readable(channel) : 0;
    struct flow_sample sample = {
        .sent = channel->out.end,
        .acked = channel->out.acked,
        .consumed = channel->in.consumed,
        .unread = unread,
        .linger_armed = s->machine.linger_armed,
        .writer_is_blocked = writes && s->writer_is_blocked && !channel_is_writable(channel),
        .input_is_full = input_is_full(unread),
        .reads_while_blocked = s->reads_while_blocked,
        .input_was_seen = s->input_was_seen,
    };
    s->input_was_seen = false;
    return sample;
}

/* Returns when to look again. */
static uint64_t handle_idle_writer(struct stream *s, uint64_t now)
{
    struct channel *channel = s->channel;
    if (s->machine.linger_armed) {
        machine_sender_is_idle(&s->machine);
        drive_open_sending_lane(s);
    }
    if (s->machine.linger_armed) /* across hosts the confirmation takes a round trip */
        return channel->path->crosses_hosts && now - s->flow.clock.sent_at < SECOND ? now + CONFIRMATION_TIME : NEVER;
    if (channel->path->crosses_hosts && s->machine.reader == READER_DONE) {
        if (now - s->flow.clock.sent_at < HALF_CLOSED_TIME)
            return s->flow.clock.sent_at + HALF_CLOSED_TIME;
        s->returning = REASON_PEER;
        work_schedule(&s->work);
    }
    if (s->flow.dormant)
        return NEVER;
    bool holds_pages = channel->path->trim && channel->out.end - channel->out.start >= WORTH_TRIMMING;
    uint64_t dormant_at = s->flow.clock.sent_at + (holds_pages ? TRIM_TIME : DORMANT_TIME);
    if (now < dormant_at)
        return dormant_at;
    s->flow.dormant = true;
    overrides_keep_alive(&s->overrides, s->fd, false);
    if (channel->path->trim && s->machine.writer == WRITER_FAST)
        channel->path->trim(channel);
    return NEVER;
}

static void handle_busy_writer(struct stream *s, uint64_t now)
{
    struct channel *channel = s->channel;
    s->flow.dormant = false;
    if (!channel->path->crosses_hosts || !s->machine.linger_armed || s->machine.writer != WRITER_FAST)
        return;
    overrides_keep_alive(&s->overrides, s->fd, true); /* or a firewall would forget the TCP connection */
    /* The notice also starts the reader's clock, which a writer that never pauses would leave standing. */
    if (now - s->flow.reader_reminded_at >= SECOND) {
        s->flow.reader_reminded_at = now;
        channel->path->confirm_delivery(channel);
    }
}

static uint64_t sample_and_act(struct stream *s, uint64_t now)
{
    struct channel *channel = s->channel;
    struct flow_sample sample = take_sample(s);
    struct flow_verdict verdict = flow_judge(&s->flow.clock, &sample, unread_limit, now);
    if (verdict.stall) {
        s->returning = REASON_STALLED;
        s->flow.expired_unread_limit = verdict.stall == STALL_READER ? unread_limit : 0;
        work_schedule(&s->work);
        return NEVER;
    }
    if (verdict.writer_is_idle)
        verdict.next = least(verdict.next, handle_idle_writer(s, now));
    else
        handle_busy_writer(s, now);
    if (!verdict.writer_is_idle && !sample.linger_armed)
        verdict.next = least(verdict.next, now + DORMANT_TIME);
    if (verdict.input_is_quiet && s->in.fast && channel->path->report_next_arrival) {
        channel->path->report_next_arrival(channel);
        if (channel->path->readable(channel))
            return now;
    }
    return verdict.next;
}

void flow_monitor_sample(struct stream *s)
{
    uint64_t next = NEVER;
    if (!s->returning && holders_begin_use(&s->holders)) {
        next = sample_and_act(s, clock_now());
        holders_end_use(&s->holders, &s->machine);
    }
    timer_set(&s->flow.timer, next);
}

static void sample_unless_busy(struct stream *s)
{
    if (!s->channel)
        return;
    if (!stream_try_lock(s)) {
        timer_set(&s->flow.timer, clock_now() + BUSY_RETRY_TIME);
        return;
    }
    flow_monitor_sample(s);
    stream_unlock(s);
}

static void timer_due(struct timer *timer)
{
    sample_unless_busy(CONTAINER_OF(timer, struct stream, flow.timer));
}

static void work_due(struct work_item *work)
{
    sample_unless_busy(CONTAINER_OF(work, struct stream, flow.work));
}

void flow_monitor_init(struct stream *s)
{
    s->flow.timer.due = timer_due;
    s->flow.work.run = work_due;
    s->flow.expired_unread_limit = 0;
}

void flow_monitor_start(struct stream *s)
{
    s->flow.reader_reminded_at = clock_now();
    s->flow.clock = (struct flow_clock){.sent_at = s->flow.reader_reminded_at};
    s->flow.dormant = s->reads_while_blocked = false;
    s->flow.expired_unread_limit = 0;
}

void flow_monitor_stop(struct stream *s)
{
    timer_set(&s->flow.timer, NEVER);
    s->flow.returned_at = clock_now();
}

void flow_note_blocked_writer(struct stream *s)
{
    s->writer_is_blocked = true;
    s->blocked_at = s->channel->out.end;
    if (!s->machine.linger_armed) /* then no timer runs */
        work_schedule(&s->flow.work);
    if (!lock_try(&s->in.lock))
        return;
    if (!s->reads_while_blocked) {
        s->in.fd = -1; /* a quick call would not tell of the next receive */
        /* The regular sample would find a deadlock too, but later. */
        if (!s->flow.clock.last.input_is_full && s->in.fast && input_is_full(s->channel->path->readable(s->channel)))
            work_schedule(&s->flow.work);
    }
    lock_drop(&s->in.lock);
}

void flow_note_read_beside_writer(struct stream *s)
{
    if (s->reads_while_blocked || !lock_try(&s->out.lock))
        return;
    s->reads_while_blocked = s->channel && s->writer_is_blocked && s->channel->out.end == s->blocked_at;
    lock_drop(&s->out.lock);
}

bool flow_reader_waits_unseen(struct stream *s, bool is_returning)
{
    uint64_t expired = atomic_exchange(&s->flow.expired_unread_limit, 0);
    bool is_prompt = is_returning || clock_now() - s->flow.returned_at < PROMPT_READ_TIME;
    if (expired && is_prompt && !s->input_was_seen && tcp_unread(s->fd))
        return true;
    if (expired >= unread_limit && expired < LONGEST_UNREAD_LIMIT)
        unread_limit = 10 * expired;
    return false;
}
