#include "sdp_core/move.h"

#include <stdio.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/control.h"
#include "sdp_core/drive.h"
#include "sdp_core/fatal.h"
#include "sdp_core/open_channel.h"
#include "sdp_core/process.h"
#include "sdp_core/share.h"
#include "sdp_core/status.h"
#include "sdp_core/stream.h"
#include "sdp_core/tcp.h"
#include "sdp_core/wait/epoll_set.h"

/* An attempt outlasts the longest pause, so that two ends which keep trying are sure to overlap. */
#define ATTEMPT_TIME (3 * SECOND)
#define SHORTEST_PAUSE (8 * MILLISECOND)
#define LONGEST_PAUSE (2 * SECOND)
#define SILENT_TIME (500 * MILLISECOND)
enum { RETRY_CALLS = 8, EAGER_MOVES = 3 };

_Atomic uint64_t move_silent_due = NEVER;
static enum reason halted;

enum reason move_halt(enum reason reason)
{
    enum reason before = halted;
    halted = reason;
    return before;
}

static void pause_attempts(struct connection *c, uint64_t now)
{
    c->not_before = now + least(SHORTEST_PAUSE << least(c->attempts++, 16), LONGEST_PAUSE);
    c->countdown = (int64_t)least(c->decision.move_after, RETRY_CALLS);
}

static void stop_insisting(struct connection *c, enum reason failure)
{
    connection_lock(c);
    if (failure)
        drive_reset(c, failure);
    stream_drop_early(c);
    options_restore_sending(c);
    drive_shut_down(c);
    connection_unlock(c);
}

static void give_up_attempt(struct connection *c, enum reason reason, uint64_t now)
{
    if (c->attempt)
        c->attempt->path->close(c->attempt);
    c->attempt = NULL;
    c->wants_attempt = c->eager = false;
    pause_attempts(c, now);
    /* That the peer is silent or gone, after a better reason is known, is no news. */
    bool is_vague = reason == REASON_NO_PEER || reason == REASON_PEER || reason == REASON_CLOSED;
    if (!is_vague || c->reason == REASON_NOT_BUSY || c->reason == REASON_SHARED)
        connection_stays(c, reason);
    if (!reason_may_pass(reason) && !c->pinned)
        c->pinned = reason;
    if (c->insisting && (c->pinned || reason == REASON_NO_DEVICE))
        stop_insisting(c, reason);
}

static enum reason obstacle(struct connection *c)
{
    if (!c->insisting && (halted || c->pinned))
        return c->pinned ? c->pinned : halted;
    enum reason found = process_obstacle();
    if (!found)
        found = share_take(c);
    if (!found && !options_allow_move(c->fd))
        found = REASON_UNUSUAL_OPTION;
    return found;
}

static enum reason meet_on_some_path(struct connection *c)
{
    enum reason first = REASON_NO_PATH;
    /* The kernel's word on the peer, which differs from connect's for a wildcard address. */
    if (!address_of_peer(&c->meeting.peer, c->fd))
        return REASON_PEER;
    for (unsigned i = 0; i < c->decision.transports.count; i++) {
        const struct path *path = path_of(c->decision.transports.items[i]);
        enum reason why_not = REASON_NO_PATH;
        if (path && (c->attempt = path->meet(&c->meeting, &why_not))) {
            c->attempt->connection = c;
            return REASON_NONE;
        }
        if (first == REASON_NO_PATH)
            first = why_not;
    }
    return first;
}

static void begin_attempt(struct connection *c, uint64_t now)
{
    enum tcp_phase phase = tcp_phase(c->fd);
    if (phase == PHASE_CONNECTING) {
        c->not_before = now + least(MILLISECOND << least(c->attempts++, 16), 100 * MILLISECOND);
        c->insist_deadline = now + conf_settings()->move_deadline_ms * MILLISECOND;
        return;
    }
    if (phase == PHASE_ENDED && c->insisting)
        stop_insisting(c, REASON_NONE); /* the kernel has an error of its own to report */
    enum reason failure = phase == PHASE_ENDED ? REASON_PEER : obstacle(c);
    if (!failure)
        failure = meet_on_some_path(c);
    c->wants_attempt = false;
    c->attempt_deadline = c->insisting ? c->insist_deadline : now + ATTEMPT_TIME;
    if (failure)
        give_up_attempt(c, failure, now);
}

static void end_or_prolong_attempt(struct connection *c, uint64_t now)
{
    const struct path *path = c->attempt->path;
    if (path->needs_longer && path->needs_longer(c->attempt))
        c->attempt_deadline = now + ATTEMPT_TIME;
    else
        give_up_attempt(c, REASON_NO_PEER, now);
}

static void tend_attempt(struct connection *c, uint64_t now)
{
    if (c->insisting && c->closing && !c->early_count && !share_has_others(c))
        stop_insisting(c, REASON_NONE);
    if (c->insisting && now >= c->insist_deadline) {
        give_up_attempt(c, REASON_NO_PEER, now);
        stop_insisting(c, c->reason);
    }
    if (c->insisting) /* a return waits for the move */
        c->wants_attempt = !c->attempt;
    else if (c->returning && !connection_is_on_tcp(c))
        give_up_attempt(c, c->attempt && c->returning == REASON_CLOSED ? REASON_NO_PEER : c->returning, now);
    else if (c->attempt && now >= c->attempt_deadline)
        end_or_prolong_attempt(c, now);

    if (c->wants_attempt && now >= c->not_before && service_is_this_thread())
        begin_attempt(c, now);
    c->wants_attempt |= c->insisting && !c->attempt;
}

static void plan_next_move(struct connection *c, uint64_t now)
{
    pause_attempts(c, now);
    /* A peer that forks right after accept has only just returned, and its child will look for us. */
    c->wants_attempt = !c->decision.move_after && c->moves < EAGER_MOVES && !c->returning && !c->pinned;
}

static void set_mode(struct connection *c)
{
    enum mode mode = c->pinned ? MODE_KERNEL : MODE_PLAIN;
    if (c->channel || c->insisting || c->eager)
        mode = MODE_MANAGED;
    if (c->mode == mode || c->mode == MODE_FOREIGN)
        return;
    c->mode = mode;
    epoll_sets_follow(c);
    connection_wake(c);
}

static void come_to_rest(struct connection *c)
{
    c->returning = REASON_NONE;
    c->return_deadline = 0;
    share_give_up(c);
    control_announce();
    if (c->closing && !c->descriptors && !c->descriptors_released) {
        c->descriptors_released = true;
        connection_release(c);
    }
}

void move_tend(struct connection *c)
{
    if (!c->references)
        return;
    uint64_t now = clock_now(), due = NEVER;
    if (!c->returning && share_is_wanted(c))
        c->returning = REASON_SHARED;
    if (c->channel) {
        due = open_channel_tend(c, now);
        if (!c->channel)
            plan_next_move(c, now);
    }
    if (!c->channel) {
        tend_attempt(c, now);
        due = c->attempt ? c->attempt_deadline : NEVER;
        due = least(due, c->wants_attempt ? c->not_before : NEVER);
        due = least(due, c->insisting ? c->insist_deadline : NEVER);
    }
    set_mode(c);
    timer_set(&c->timer, due);
    if (connection_is_on_tcp(c))
        come_to_rest(c);
}

void channel_opened(struct channel *channel)
{
    struct connection *c = channel->connection;
    char what[32];
    snprintf(what, sizeof what, "moved to %s", channel->path->name);
    connection_log(c, LOG_AT_CONNECTION, what, REASON_NONE);
    if (channel->path->crosses_hosts)
        fatal_channel_opened();
    c->attempt = NULL;
    c->eager = false;
    c->silent = false;
    c->moves++;
    c->attempts = (unsigned)least(c->moves - 1, 5); /* a connection that keeps returning waits longer, but not long */
    c->reason = REASON_NONE;
    c->idle_check_at = NEVER;
    c->countdown = INT64_MAX;
    c->mode = MODE_MANAGED;
    epoll_sets_follow(c);
    connection_lock(c);
    drive_attach(c, channel);
    tally_moved(c);
    connection_unlock(c);
    epoll_sets_follow(c); /* now there is a doorbell */
    connection_wake(c);
    move_tend(c);
}

void channel_failed(struct channel *channel, enum reason reason)
{
    struct connection *c = channel->connection;
    give_up_attempt(c, reason, clock_now());
    move_tend(c);
}

void channel_give_way(struct channel *channel)
{
    channel->connection->returning = REASON_RESOURCES;
    errand_request(&channel->connection->errand);
}

/* `eager`: from now on no call blocks in the kernel, where a move could not reach it. */
static void want_attempt(struct connection *c, bool eager, uint64_t now)
{
    enum reason failure = c->pinned ? c->pinned : halted;
    if (!failure && !c->insisting && share_has_others(c))
        failure = REASON_SHARED;
    if (!failure && (!service_start() || !share_prepare()))
        failure = REASON_RESOURCES;
    if (failure) {
        give_up_attempt(c, failure, now);
        if (c->insisting)
            stop_insisting(c, failure);
        if (failure == REASON_SHARED) /* the other holder is likely about to close it */
            c->not_before = least(c->not_before, now + SHORTEST_PAUSE);
    } else {
        status_open();
        c->wants_attempt = true;
        c->eager = eager;
        c->countdown = INT64_MAX;
        errand_request(&c->errand);
    }
    set_mode(c);
}

enum reason move_wait_for(struct connection *c, struct channel *attempt)
{
    if (halted || !service_start())
        return halted ? halted : REASON_RESOURCES;
    c->attempt = attempt;
    c->attempt_deadline = clock_now() + conf_settings()->move_deadline_ms * MILLISECOND;
    c->eager = true;
    move_tend(c);
    return REASON_NONE;
}

static bool may_try(const struct connection *c)
{
    return c->mode == MODE_PLAIN && c->connected && !c->closing && connection_is_on_tcp(c) && !process_is_vfork_child();
}

void move_consider(struct connection *c)
{
    uint64_t now = clock_now();
    c->countdown = RETRY_CALLS;
    if (now < c->not_before)
        return;
    control_lock();
    if (may_try(c))
        want_attempt(c, false, now);
    control_unlock();
}

void move_begin_counting(struct connection *c)
{
    uint64_t now = clock_now();
    c->countdown = c->decision.move_after;
    c->insisting = c->decision.use == USE_SDP;
    c->insist_deadline = now + conf_settings()->move_deadline_ms * MILLISECOND;
    if (c->insisting)
        c->decision.move_after = 0;
    if (c->pinned || !c->decision.move_after) {
        want_attempt(c, true, now);
        return;
    }
    c->silent = true;
    c->attempt_deadline = now + SILENT_TIME;
    move_silent_due = least(move_silent_due, c->attempt_deadline);
}

uint64_t move_check_silent(uint64_t now)
{
    if (LIKELY(now < move_silent_due))
        return move_silent_due;
    control_lock();
    uint64_t due = NEVER;
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (c->silent && now < c->attempt_deadline) {
            due = now + SILENT_TIME / 2; /* not at its own time, or a busy server would walk the list for each */
        } else if (c->silent) {
            c->silent = false;
            if (may_try(c))
                want_attempt(c, true, now);
        }
    }
    move_silent_due = due;
    control_unlock();
    return due;
}
