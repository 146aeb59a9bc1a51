#include "sdp_core/connection/open_channel.h"

#include "sdp_core/base/control.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/flow_monitor.h"
#include "sdp_core/stream/holders.h"

/* A peer that has not resent by then is stopped or slow, and a hand-over goes ahead if it safely can. */
#define LOCAL_RESEND_TIME (100 * MILLISECOND)
#define REMOTE_RESEND_TIME (500 * MILLISECOND)

static void log_return(struct connection *c)
{
    const struct machine *m = &c->machine;
    enum reason asked = c->returning;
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
        connection_log(c, c->decision.use == USE_SDP && !is_close ? LOG_AT_ERROR : LOG_AT_CONNECTION, "returned to TCP",
                       c->reason);
}

/* The program has closed the socket, and nobody else can read from it. */
static bool is_abandoned(struct connection *c)
{
    return c->closing && !c->descriptors && !c->call_outlives_close && !holders_are_several(c);
}

/* The rest need both locks. */

static void hand_over_early(struct connection *c)
{
    if (!c->may_keep_ring) {
        machine_give_up_ring(&c->machine);
    } else if (!c->is_handed_over) {
        c->is_handed_over = true;
        c->received_at_hand_over = tcp_received(c->fd);
        control_announce();
    }
}

/* For a return that someone waits for. Gives up on it if its time is up; else says when that is. */
static uint64_t enforce_deadlines(struct connection *c, uint64_t now)
{
    struct machine *m = &c->machine;
    if (!c->awaited_since || machine_finished(m))
        return NEVER;
    uint64_t goes_ahead_at = c->awaited_since + (m->shares_cursor ? LOCAL_RESEND_TIME : REMOTE_RESEND_TIME);
    if (now < goes_ahead_at)
        return goes_ahead_at;
    if (machine_can_hand_over(m)) {
        hand_over_early(c);
        c->awaited_since = c->is_handed_over && c->may_keep_ring ? 0 : c->awaited_since;
        return NEVER;
    }
    if (now < c->awaited_since + RETURN_TIME)
        return c->awaited_since + RETURN_TIME;
    if (m->writer != WRITER_DONE || m->must_settle)
        drive_reset(c, REASON_UNSETTLED);
    else
        machine_give_up_ring(m);
    return NEVER;
}

static uint64_t step(struct connection *c, uint64_t now)
{
    struct machine *m = &c->machine;
    if (m->cause == REASON_STALLED && !c->returning)
        c->returning = REASON_STALLED;
    m->abandoned = is_abandoned(c);
    m->must_settle = c->returning && !m->abandoned;
    drive_step_locked(c);
    uint64_t due = enforce_deadlines(c, now);
    return least(due, machine_deadline(m));
}

uint64_t open_channel_process(struct connection *c, uint64_t now)
{
    struct channel *channel = c->channel;
    const struct machine *m = &c->machine;
    if (!connection_try_lock(c)) {
        atomic_fetch_or(channel->signals, SIGNAL_PEER_CHANGED); /* so that whoever has the lock takes the step */
        return now + MILLISECOND;
    }
    uint64_t due = step(c, now);
    if (!machine_finished(m)) {
        flow_monitor_sample(c);
        connection_unlock(c);
        return due;
    }
    if (m->abandoned && m->cause != REASON_SHARED && m->peer.arrived > most(channel->in.consumed, m->peer.start))
        options_set_linger_zero(c, true); /* TCP answers a close with unread bytes by a reset */
    log_return(c);
    stats_returned(c);
    flow_monitor_stop(c);
    drive_detach(c);
    connection_unlock(c);
    channel->path->close(channel);
    connection_wake(c);
    c->returns++;
    return NEVER;
}
