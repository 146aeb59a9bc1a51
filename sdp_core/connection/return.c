#include "sdp_core/connection/return.h"

#include "sdp_core/base/control.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/share.h"
#include "sdp_core/process/process.h"
#include "sdp_core/stream/drive.h"

/* The service thread enforces the deadlines. This one only keeps a stuck thread from hanging the program. */
static uint64_t backstop(void)
{
    return clock_now() + conf_settings()->move_deadline_ms * MILLISECOND + RETURN_TIME + 2 * SECOND;
}

static void finish(struct connection *c, uint64_t deadline)
{
    if (c->mode == MODE_FOREIGN && c->tcp_only) {
        share_claim(c);
        return_begin(c, c->tcp_only, true);
    }
    while (c->awaited_since && control_wait(deadline))
        continue;
}

static void ask_for_return(struct connection *c, enum reason reason, bool for_good, bool is_awaited)
{
    if (for_good && !c->tcp_only) {
        c->tcp_only = reason;
        share_keep_on_tcp(c);
        if (connection_is_on_tcp(c) && reason != REASON_CLOSED)
            connection_stays(c, reason);
    }
    if (c->mode == MODE_FOREIGN)
        return;
    if (!c->returning)
        c->returning = reason;
    if (is_awaited) {
        /* Unwrapped reads may mix with wrapped ones only where the writer will see how far those have come. */
        bool is_safe = reason == REASON_EXEC || (reason == REASON_STDIO && c->machine.shares_cursor);
        c->may_keep_ring = for_good && is_safe;
        c->awaited_since = c->awaited_since ? c->awaited_since : clock_now();
        if (c->is_handed_over) /* the peer has had its time */
            c->awaited_since -= least(c->awaited_since - 1, SECOND);
    }
    /* A vfork child has descriptors of its own, so the parent's thread must do the work. */
    if (process_is_vfork_child() && !connection_is_on_tcp(c))
        work_schedule(&c->work);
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

static void return_and_wait(struct connection *c, enum reason reason, bool for_good)
{
    if (c->mode == MODE_KERNEL)
        return;
    control_lock();
    if (connection_hold(c)) {
        return_begin(c, reason, for_good);
        if (c->awaited_since || c->mode == MODE_FOREIGN)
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
    share_claim(c);
    if (c->mode == MODE_KERNEL || how < SHUT_RD || how > SHUT_RDWR)
        return false;
    unsigned wanted = (how != SHUT_WR ? SHUT_READING : 0U) | (how != SHUT_RD ? SHUT_WRITING : 0U);
    control_lock();
    connection_lock(c);
    drive_step_locked(c);
    bool ours = (c->channel && !c->tcp_broken) || c->early_count || c->awaits_owner;
    c->writing_is_shut |= c->connected && wanted & SHUT_WRITING;
    if (ours) {
        c->shut_wanted |= wanted;
        if (wanted & SHUT_READING && !c->returning)
            c->returning = REASON_CLOSED;
        drive_step_locked(c);
    }
    connection_unlock(c);
    if (wanted & SHUT_READING && c->connected)
        return_in_background(c, REASON_CLOSED, true);
    connection_wake(c);
    control_unlock();
    return ours;
}

bool return_for_close(struct connection *c)
{
    c->call_outlives_close = c->references > 1;
    connection_hold(c);
    c->closing = true;
    c->descriptors = 0;
    share_disown_channel(c);
    if (c->reason == REASON_NOT_BUSY && connection_is_on_tcp(c) && !c->share)
        connection_log(c, LOG_AT_CONNECTION, "stays on TCP", c->reason);
    if (c->mode == MODE_FOREIGN)
        move_process(c);
    else
        return_begin(c, REASON_CLOSED, false);
    if (!connection_is_on_tcp(c) && options_close_blocks(c))
        finish(c, backstop());
    /* The service thread, or a call that another thread is blocked in, still needs the socket. */
    bool needed = c->references > 1 && (!c->cookie || connection_has_socket(c));
    if (!needed || !connection_rehome(c, c->fd, true)) {
        if (!connection_is_on_tcp(c))
            finish(c, backstop());
        connection_rehome(c, -1, false);
    }
    bool goes_on = c->fd_is_own && c->references > 1;
    connection_release(c);
    return goes_on;
}
