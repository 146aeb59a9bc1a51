#include "sdp_core/connection/return.h"

#include "sdp_core/base/control.h"
#include "sdp_core/base/vfork.h"
#include "sdp_core/connection/claim.h"
#include "sdp_core/connection/lifetime.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/share.h"
#include "sdp_core/stream/drive.h"

/* The service thread enforces the deadlines. This one only keeps a stuck thread from hanging the program. */
static uint64_t backstop(void)
{
    return clock_now() + conf_settings()->move_deadline_ms * MILLISECOND + RETURN_TIME + 2 * SECOND;
}

static void finish(struct connection *c, uint64_t deadline)
{
    if (c->tcp_only && c->mode != MODE_KERNEL && connection_lacks_claim(c, BOTH_WAYS)) {
        connection_claim(c);
        return_begin(c, c->tcp_only, true);
    }
    while (c->awaited.since && control_wait(deadline))
        continue;
}

static void ask_for_return(struct connection *c, enum reason reason, bool for_good, bool is_awaited)
{
    if (for_good)
        share_keep_on_tcp(c, reason);
    if (for_good && !c->tcp_only) {
        c->tcp_only = reason;
        if (connection_is_on_tcp(c) && reason != REASON_CLOSED)
            connection_stays(c, reason);
    }
    if (c->mode == MODE_FOREIGN)
        return;
    if (!c->stream.returning)
        c->stream.returning = reason;
    if (is_awaited) {
        /* Unwrapped reads may mix with wrapped ones only where the writer will see how far those have come. */
        bool is_safe = reason == REASON_EXEC || (reason == REASON_STDIO && c->stream.machine.shares_cursor);
        c->awaited.may_keep_ring = is_safe && (for_good || connection_outsiders(c)->spawned);
        c->awaited.since = c->awaited.since ? c->awaited.since : clock_now();
        if (c->stream.is_handed_over) /* the peer has had its time */
            c->awaited.since -= least(c->awaited.since - 1, SECOND);
    }
    /* A vfork child has descriptors of its own, so the parent's thread must do the work. */
    if (is_vfork_child() && !connection_is_on_tcp(c))
        work_schedule(&c->stream.work);
    else
        move_process(c);
}

void return_begin(struct connection *c, enum reason reason, bool for_good)
{
    ask_for_return(c, reason, for_good, true);
}

void return_in_background(struct connection *c, enum reason reason, bool for_good)
{
    ask_for_return(c, reason, for_good, false);
}

/* What keeps this process on TCP need not have kept the other holders there so far. */
static bool concerns_others(const struct connection *c)
{
    return c->tcp_only == REASON_SANDBOX || c->tcp_only == REASON_STDIO || c->share.page || c->share.outsiders.mark;
}

static void return_and_wait(struct connection *c, enum reason reason, bool for_good)
{
    if (c->mode == MODE_KERNEL && !(for_good && concerns_others(c)))
        return;
    control_lock();
    if (c->mode == MODE_KERNEL) {
        share_keep_on_tcp(c, reason);
    } else if (connection_hold(c)) {
        return_begin(c, reason, for_good);
        if (c->awaited.since || connection_lacks_claim(c, BOTH_WAYS))
            finish(c, backstop());
        connection_release(c);
    }
    control_unlock();
}

void return_for_now(struct connection *c, enum reason reason)
{
    return_and_wait(c, reason, false);
}

void return_for_good(struct connection *c, enum reason reason)
{
    return_and_wait(c, reason, true);
}

void return_begin_all(enum reason reason)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        if (!connection_is_on_tcp(c))
            return_begin(c, reason, false);
}

void return_finish_all(void)
{
    uint64_t deadline = 0;
    for (struct connection *c = LIST_FIRST(&connections), *next; c; c = next) {
        /* The reference keeps its place in the list while the lock is dropped. */
        bool held = c->mode != MODE_KERNEL && connection_hold(c);
        if (held)
            finish(c, deadline = deadline ? deadline : backstop());
        next = LIST_NEXT(c, link);
        if (held)
            connection_release(c);
    }
}

/* move_process enforces the deadlines. */
void return_all_unaided(enum reason reason)
{
    for (bool waits = true; waits;) {
        waits = false;
        list_for_each (c, LIST_FIRST(&connections), link.le_next) {
            if (c->mode == MODE_FOREIGN || !connection_hold(c))
                continue;
            return_begin(c, reason, true);
            waits |= !connection_is_on_tcp(c);
            connection_release(c);
        }
        if (waits)
            sys_sleep(MILLISECOND);
    }
}

bool return_for_shutdown(struct connection *c, int how)
{
    connection_claim(c);
    if (c->mode == MODE_KERNEL || how < SHUT_RD || how > SHUT_RDWR)
        return false;
    unsigned wanted = (how != SHUT_WR ? SHUT_READING : 0U) | (how != SHUT_RD ? SHUT_WRITING : 0U);
    control_lock();
    stream_lock(&c->stream);
    drive_step_locked(&c->stream);
    bool ours = (c->stream.channel && !c->stream.tcp_broken) || c->stream.early_count || c->stream.holders.awaits_owner;
    c->stream.writing_is_shut |= c->stream.connected && wanted & SHUT_WRITING;
    if (ours) {
        c->stream.shut_wanted |= wanted;
        if (wanted & SHUT_READING && !c->stream.returning)
            c->stream.returning = REASON_CLOSED;
        drive_step_locked(&c->stream);
    }
    stream_unlock(&c->stream);
    if (wanted & SHUT_READING && c->stream.connected)
        return_in_background(c, REASON_CLOSED, true);
    watchers_wake(&c->stream.watchers);
    control_unlock();
    return ours;
}

bool return_for_close(struct connection *c)
{
    bool is_only_kernels = connection_is_on_tcp(c) && !c->share.page && !c->share.outsiders.mark;
    if (UNLIKELY(c->stats.entry))
        stats_closing(c);
    c->call_outlives_close = c->references > 1;
    c->closing = true;
    c->descriptors = 0;
    if (c->reason == REASON_NOT_BUSY && is_only_kernels)
        stream_log(&c->stream, LOG_AT_CONNECTION, "stays on TCP", c->reason);
    if (is_only_kernels && c->mode == MODE_PLAIN && !c->stream.cookie && !c->call_outlives_close) {
        /* It has never tried to move, so there is nothing to undo. */
        c->stream.fd = -1;
        c->descriptors_released = true;
        connection_release(c);
        return false;
    }
    connection_hold(c);
    share_disown_channel(&c->share);
    if (c->mode == MODE_FOREIGN)
        move_process(c);
    else
        return_begin(c, REASON_CLOSED, false);
    if (!connection_is_on_tcp(c) && overrides_close_blocks(&c->stream.overrides, c->stream.fd))
        finish(c, backstop());
    /* The service thread, or a call that another thread is blocked in, still needs the socket. */
    bool needed = c->references > 1 && (!c->stream.cookie || stream_has_socket(&c->stream));
    if (!needed || !connection_rehome(c, c->stream.fd, true)) {
        if (!connection_is_on_tcp(c))
            finish(c, backstop());
        if (c->references == 1) /* while there is a descriptor */
            share_let_go(c);
        connection_rehome(c, -1, false);
    }
    bool goes_on = c->fd_is_own && c->references > 1;
    connection_release(c);
    return goes_on;
}
