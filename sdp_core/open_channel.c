#include "sdp_core/open_channel.h"

#include "sdp_core/drive.h"
#include "sdp_core/leave.h"
#include "sdp_core/share.h"

#define IDLE_TIME (20 * SECOND)
enum { LOCK_TRIES = 200 };

static void log_return(struct connection *c)
{
    const struct machine *m = &c->machine;
    enum reason asked = c->returning;
    if (m->failure)
        c->reason = m->failure;
    else if (m->cause == REASON_LINK || !asked)
        c->reason = m->cause ? m->cause : REASON_PEER;
    else
        c->reason = asked;
    if (!reason_may_pass(c->reason) && !c->pinned)
        c->pinned = c->reason;
    bool is_close = c->reason == REASON_CLOSED || c->reason == REASON_PEER;
    if (!m->failure)
        connection_log(c, c->decision.use == USE_SDP && !is_close ? LOG_AT_ERROR : LOG_AT_CONNECTION, "returned to TCP",
                       c->reason);
}

/* The program has closed the socket, and nobody else can read from it. */
static bool is_abandoned(struct connection *c)
{
    return c->closing && !c->descriptors && !c->call_outlives_close && !share_has_others(c);
}

/* Under both locks. */
static bool channel_is_over(struct connection *c, uint64_t now)
{
    const struct machine *m = &c->machine;
    if (c->returning && !c->return_deadline)
        c->return_deadline = now + LEAVE_TIME;
    if (c->returning && now >= c->return_deadline && !machine_finished(m)) {
        if (m->writer != WRITER_DONE || m->must_settle)
            drive_reset(c, REASON_UNSETTLED);
        return true;
    }
    return machine_finished(m) && (!c->catching_up || is_abandoned(c));
}

/* Under both locks. A ring that has stood empty gives its memory back; the next send wakes it. */
static void check_idle(struct connection *c, uint64_t now)
{
    struct channel *channel = c->channel;
    if (!c->out.fast || !channel->path->trim) {
        c->idle_check_at = NEVER;
        return;
    }
    if (c->idle_check_at != NEVER) {
        if (now < c->idle_check_at)
            return;
        channel->path->collect_credit(channel);
        if (channel->out.end == c->idle_check_end && channel->out.acked == channel->out.end) {
            channel->path->trim(channel);
            c->dormant = true;
            c->out.fast = NULL;
        }
    }
    c->idle_check_end = channel->out.end;
    c->idle_check_at = c->dormant ? NEVER : now + IDLE_TIME;
}

/* A zero-copy send keeps the outgoing lock while it waits for the peer, and the service thread must not. */
static bool try_both_locks(struct connection *c)
{
    for (int tries = 0; tries < LOCK_TRIES; tries++) {
        if (lock_try(&c->in.lock)) {
            if (lock_try(&c->out.lock))
                return true;
            lock_drop(&c->in.lock);
        }
        cpu_relax();
    }
    return false;
}

uint64_t open_channel_tend(struct connection *c, uint64_t now)
{
    struct channel *channel = c->channel;
    if (!try_both_locks(c)) {
        atomic_fetch_or(channel->signals, SIGNAL_NEWS); /* so that whoever has the lock takes the step */
        return now + MILLISECOND;
    }
    c->machine.must_settle = c->returning && (!c->closing || share_has_others(c));
    drive_step_locked(c);
    if (!channel_is_over(c, now)) {
        check_idle(c, now);
        uint64_t due = least(machine_deadline(&c->machine), c->idle_check_at);
        due = least(due, c->catching_up ? c->catch_up_deadline : NEVER);
        connection_unlock(c);
        return least(due, c->returning ? c->return_deadline : NEVER);
    }
    if (is_abandoned(c) && c->machine.news.arrived > most(channel->in.consumed, c->machine.news.start))
        options_arm_linger(c); /* TCP answers a close with unread bytes by a reset */
    log_return(c);
    tally_returned(c);
    drive_detach(c);
    connection_unlock(c);
    channel->path->close(channel);
    connection_wake(c);
    c->returns++;
    return NEVER;
}
