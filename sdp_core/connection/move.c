#include "sdp_core/connection/move.h"

#include <stdio.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/connection/obstacle.h"
#include "sdp_core/connection/open_channel.h"
#include "sdp_core/connection/share.h"
#include "sdp_core/io/data_calls.h"
#include "sdp_core/poll/epoll_set.h"
#include "sdp_core/process/fatal.h"
#include "sdp_core/process/process.h"
#include "sdp_core/process/status.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/flow_monitor.h"
#include "sdp_core/stream/holders.h"

/* An attempt outlasts the longest pause, so that two ends which keep trying are sure to overlap. */
#define ATTEMPT_TIME (3 * SECOND)
#define SHORTEST_PAUSE (8 * MILLISECOND)
#define LONGEST_PAUSE (2 * SECOND)
#define SILENT_TIME (500 * MILLISECOND)
/* Each stall in a row costs the program time, so the pause grows fourfold. */
#define STALL_PAUSE (25 * MILLISECOND)
#define STALL_FORGOTTEN_TIME (30 * SECOND)
enum { MOST_STALLS = 6 };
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

static void stop_requiring_move(struct connection *c, enum reason failure)
{
    connection_lock(c);
    if (failure)
        drive_reset(c, failure);
    stream_drop_early(c);
    options_set_linger_zero(c, false);
    drive_shut_down(c);
    drive_follow(c, 0);
    connection_unlock(c);
    connection_wake(c);
}

static void give_up_attempt(struct connection *c, enum reason reason, uint64_t now)
{
    if (c->attempt)
        c->attempt->path->close(c->attempt);
    c->attempt = NULL;
    c->wants_attempt = c->eager = false;
    pause_attempts(c, now);
    /* That the peer is silent or gone, after a better reason is known, is not worth a log line. */
    bool is_vague = reason == REASON_NO_PEER || reason == REASON_PEER || reason == REASON_CLOSED;
    if (!is_vague || c->reason == REASON_NOT_BUSY || c->reason == REASON_SHARED)
        connection_stays(c, reason);
    if (!reason_may_pass(reason) && !c->tcp_only)
        c->tcp_only = reason;
    if (c->move_required && (c->tcp_only || reason == REASON_NO_DEVICE))
        stop_requiring_move(c, reason);
}

static enum reason obstacle(struct connection *c)
{
    if (!c->move_required && (halted || c->tcp_only))
        return c->tcp_only ? c->tcp_only : halted;
    enum reason found = obstacle_in_process(c);
    if (!found)
        found = share_take(c);
    if (!found && !options_allow_move(c->fd))
        found = REASON_UNUSUAL_OPTION;
    return found;
}

static enum reason open_some_path(struct connection *c)
{
    enum reason first = REASON_NO_PATH;
    /* The kernel's address of the peer, which differs from connect's for a wildcard address. */
    if (!address_of_peer(&c->rendezvous.peer, c->fd))
        return REASON_PEER;
    for (unsigned i = 0; i < c->decision.transports.count; i++) {
        const struct path *path = path_of(c->decision.transports.items[i]);
        enum reason why_not = REASON_NO_PATH;
        if (path && (c->attempt = path->open(&c->rendezvous, &why_not))) {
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
        c->required_by = now + conf_settings()->move_deadline_ms * MILLISECOND;
        return;
    }
    enum reason failure = phase == PHASE_ENDED ? REASON_PEER : obstacle(c);
    c->rendezvous.is_urgent = c->eager || c->move_required;
    if (!failure)
        failure = open_some_path(c);
    c->wants_attempt = false;
    c->attempt_deadline = c->move_required ? c->required_by : now + ATTEMPT_TIME;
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

/* Under `sdp` the program's reads wait for the move, and only we can tell it that the connection has ended first. */
static void watch_for_early_end(struct connection *c)
{
    connection_lock(c);
    drive_follow(c, EPOLLRDHUP);
    connection_unlock(c);
    if (tcp_phase(c->fd) == PHASE_ENDED) /* the kernel has an error of its own, but bytes must not come before it */
        stop_requiring_move(c, tcp_unread(c->fd) ? REASON_NO_PEER : REASON_NONE);
    else if (sys_poll_now(c->fd, POLLRDHUP))
        connection_wake(c);
}

static void lose_socket(struct connection *c)
{
    connection_lock(c);
    drive_lose_socket(c);
    connection_unlock(c);
    c->tcp_only = REASON_UNSEEN_IO;
}

/* False if it must be called again once the service thread may open descriptors. */
static bool process_attempt(struct connection *c, uint64_t now)
{
    if ((c->wants_attempt || c->move_required) && !connection_has_socket(c))
        lose_socket(c);
    if (c->move_required)
        watch_for_early_end(c);
    if (c->move_required && c->closing && !c->early_count && !holders_are_several(c))
        stop_requiring_move(c, REASON_NONE);
    if (c->move_required && now >= c->required_by) {
        give_up_attempt(c, REASON_NO_PEER, now);
        stop_requiring_move(c, c->reason);
    }
    if (c->move_required) /* a return waits for the move */
        c->wants_attempt = !c->attempt;
    else if (c->returning && (c->attempt || c->wants_attempt))
        give_up_attempt(c, c->attempt && c->returning == REASON_CLOSED ? REASON_NO_PEER : c->returning, now);
    else if (c->attempt && now >= c->attempt_deadline)
        end_or_prolong_attempt(c, now);

    if (c->wants_attempt && now >= c->not_before && service_is_this_thread()) {
        if (!service_may_open(c->eager || c->move_required))
            return false;
        begin_attempt(c, now);
    }
    c->wants_attempt |= c->move_required && !c->attempt;
    return true;
}

static void plan_next_move(struct connection *c, uint64_t now)
{
    pause_attempts(c, now);
    c->stalls = now - c->moved_at < STALL_FORGOTTEN_TIME ? c->stalls : 0;
    if (c->reason == REASON_STALLED)
        c->not_before = now + (STALL_PAUSE << 2 * least(c->stalls++, MOST_STALLS));
    /* A peer that forks right after accept has only just returned, and its child will look for us. */
    c->wants_attempt =
        !c->decision.move_after && c->moves < EAGER_MOVES && !c->returning && !c->tcp_only && !c->awaits_owner;
}

static void set_mode(struct connection *c)
{
    enum mode mode = c->tcp_only ? MODE_KERNEL : MODE_PLAIN;
    if (c->channel || c->move_required || c->eager || c->awaits_owner)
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
    c->awaited_since = 0;
    share_give_up(c);
    control_announce();
    if (c->closing && !c->descriptors && !c->descriptors_released) {
        c->descriptors_released = true;
        connection_release(c);
    }
}

void move_process(struct connection *c)
{
    if (!c->references)
        return;
    uint64_t now = clock_now(), due = NEVER;
    bool is_postponed = false;
    if (share_answer(c)) {
        c->returning = c->returning ? c->returning : REASON_SHARED;
        c->awaited_since = c->awaited_since ? c->awaited_since : now;
        c->may_keep_ring = false;
    }
    if (c->channel) {
        due = open_channel_process(c, now);
        if (!c->channel)
            plan_next_move(c, now);
    }
    if (!c->channel) {
        is_postponed = !process_attempt(c, now);
        due = c->attempt ? c->attempt_deadline : NEVER;
        due = least(due, c->wants_attempt ? c->not_before : NEVER);
        due = least(due, c->move_required ? c->required_by : NEVER);
    }
    due = least(due, takeover_process(c, now));
    set_mode(c);
    if (is_postponed)
        timer_postpone(&c->timer);
    else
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
    c->moved_at = clock_now();
    c->countdown = INT64_MAX;
    c->mode = MODE_MANAGED;
    epoll_sets_follow(c);
    connection_lock(c);
    drive_attach(c, channel);
    flow_monitor_start(c);
    stats_moved(c);
    connection_unlock(c);
    epoll_sets_follow(c); /* now there is a doorbell */
    connection_wake(c);
    move_process(c);
}

void channel_failed(struct channel *channel, enum reason reason)
{
    struct connection *c = channel->connection;
    give_up_attempt(c, reason, clock_now());
    move_process(c);
}

void channel_give_way(struct channel *channel)
{
    channel->connection->returning = REASON_RESOURCES;
    work_schedule(&channel->connection->work);
}

/* False if the number is no longer that of the socket that we saw connected. */
static bool note_socket(struct connection *c)
{
    union address local;
    c->cookie = tcp_cookie(c->fd);
    return c->cookie && address_of_socket(&local, c->fd) && address_port(&local) == address_port(&c->rendezvous.local);
}

/* `eager`: from now on no call blocks in the kernel, where a move could not reach it. */
static void want_attempt(struct connection *c, bool eager, uint64_t now)
{
    if (!c->cookie && !c->tcp_only && !note_socket(c))
        lose_socket(c);
    enum reason failure = c->tcp_only ? c->tcp_only : halted;
    if (!failure && !c->move_required && holders_are_several(c))
        failure = REASON_SHARED;
    if (!failure && (!service_start() || !share_prepare()))
        failure = REASON_RESOURCES;
    if (failure) {
        give_up_attempt(c, failure, now);
        if (c->move_required)
            stop_requiring_move(c, failure);
        if (failure == REASON_SHARED) /* the other holder is likely about to close it */
            c->not_before = least(c->not_before, now + SHORTEST_PAUSE);
    } else {
        status_open();
        c->wants_attempt = true;
        c->eager = eager;
        c->countdown = INT64_MAX;
        work_schedule(&c->work);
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
    move_process(c);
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
    c->move_required = c->decision.use == USE_SDP;
    c->required_by = now + conf_settings()->move_deadline_ms * MILLISECOND;
    if (c->move_required)
        c->decision.move_after = 0;
    if (c->tcp_only || !c->decision.move_after) {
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
