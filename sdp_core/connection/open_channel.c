#include "sdp_core/connection/open_channel.h"

#include "sdp_core/base/control.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/flow_monitor.h"

/* A peer that has not resent by then is stopped or slow, and a hand-over goes ahead if it safely can. */
#define LOCAL_RESEND_TIME (100 * MILLISECOND)
#define REMOTE_RESEND_TIME (500 * MILLISECOND)

static void log_return(struct connection *c)
{
    const struct machine *m = &c->stream.machine;
    enum reason asked = c->stream.returning;
    if (m->failure)
        c->reason = m->failure;
    else if (m->cause == REASON_LINK || m->cause == REASON_SHARED || !asked)
        c->reason = m->cause ? m->cause : REASON_PEER;
    else
        c->reason = asked;
    if (!reason_may_pass(c->reason) && !c->tcp_only)
        c->tcp_only = c->reason;
    bool is_close = c->reason == REASON_CLOSED || c->reason == REASON_PEER || c->reason == REASON_STALLED;
    if (!m->failure)
        stream_log(&c->stream, c->policy.decision.use == USE_SDP && !is_close ? LOG_AT_ERROR : LOG_AT_CONNECTION,
                   "returned to TCP", c->reason);
}

/* The program has closed the socket, and nobody else can read from it. */
static bool is_abandoned(struct connection *c)
{
    return c->closing && !c->descriptors && !c->call_outlives_close && !holders_are_several(&c->stream.holders);
}

/* The rest need both locks. */

static void hand_over_early(struct connection *c)
{
    if (!c->awaited.may_keep_ring) {
        machine_give_up_ring(&c->stream.machine);
    } else if (!c->stream.is_handed_over) {
        c->stream.is_handed_over = true;
        c->stream.received_at_hand_over = tcp_received(c->stream.fd);
        control_announce();
    }
}

/* For a return that someone waits for. Gives up on it if its time is up; else says when that is. */
static uint64_t enforce_deadlines(struct connection *c, uint64_t now)
{
    struct machine *m = &c->stream.machine;
    if (!c->awaited.since || machine_finished(m))
        return NEVER;
    uint64_t goes_ahead_at = c->awaited.since + (m->shares_cursor ? LOCAL_RESEND_TIME : REMOTE_RESEND_TIME);
    if (now < goes_ahead_at)
        return goes_ahead_at;
    if (machine_can_hand_over(m)) {
        hand_over_early(c);
        c->awaited.since = c->stream.is_handed_over && c->awaited.may_keep_ring ? 0 : c->awaited.since;
        return NEVER;
    }
    if (now < c->awaited.since + RETURN_TIME)
        return c->awaited.since + RETURN_TIME;
    if (m->writer != WRITER_DONE || m->must_settle)
        drive_reset(&c->stream, REASON_UNSETTLED);
    else
        machine_give_up_ring(m);
    return NEVER;
}

static uint64_t step(struct connection *c, uint64_t now)
{
    struct machine *m = &c->stream.machine;
    if (m->cause == REASON_STALLED && !c->stream.returning)
        c->stream.returning = REASON_STALLED;
    m->abandoned = is_abandoned(c);
    m->must_settle = c->stream.returning && !m->abandoned;
    drive_advance(&c->stream);
    if (m->cause == REASON_STALLED && !c->stream.returning) /* that step has called the move off */
        work_schedule(&c->stream.work);
    uint64_t due = enforce_deadlines(c, now);
    return least(due, machine_deadline(m));
}

uint64_t open_channel_process(struct connection *c, uint64_t now)
{
    struct channel *channel = c->stream.channel;
    const struct machine *m = &c->stream.machine;
    if (!stream_try_lock(&c->stream)) {
        atomic_fetch_or(channel->signals, SIGNAL_PEER_CHANGED); /* so that whoever has the lock takes the step */
        return now + MILLISECOND;
    }
    uint64_t due = step(c, now);
    if (!machine_finished(m)) {
        flow_monitor_sample(&c->stream);
        stream_unlock(&c->stream);
        return due;
    }
    if (m->abandoned && m->cause != REASON_SHARED && m->peer.arrived > most(channel->in.consumed, m->peer.start))
        overrides_set_linger_zero(&c->stream.overrides, c->stream.fd,
                                  true); /* TCP answers a close with unread bytes by a reset */
    log_return(c);
    stats_returned(c);
    flow_monitor_stop(&c->stream);
    drive_detach(&c->stream);
    stream_unlock(&c->stream);
    watchers_wake(&c->stream.watchers); /* while a futex in the channel is still mapped */
    channel->path->close(channel);
    return NEVER;
}
