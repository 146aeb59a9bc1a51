#include "sdp_core/connection/move.h"

#include <stdio.h>
#include <sys/epoll.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/memory_limits.h"
#include "sdp_core/base/off_switch.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/seccomp.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/base/totals.h"
#include "sdp_core/base/vfork.h"
#include "sdp_core/connection/eviction.h"
#include "sdp_core/connection/history.h"
#include "sdp_core/connection/libraries.h"
#include "sdp_core/connection/lifetime.h"
#include "sdp_core/connection/obstacle.h"
#include "sdp_core/connection/open_channel.h"
#include "sdp_core/connection/orders.h"
#include "sdp_core/connection/share.h"
#include "sdp_core/connection/takeover.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/flow_monitor.h"
#include "sdp_core/stream/paths.h"
#include "sdp_core/verbs/tunnel.h"

/* An attempt outlasts the longest pause, so that two ends which keep trying are sure to overlap. */
#define ATTEMPT_TIME (3 * SECOND)
#define SHORTEST_PAUSE (8 * MILLISECOND)
#define LONGEST_PAUSE (2 * SECOND)
#define LOADING_PAUSE (2 * MILLISECOND)
#define SILENT_TIME (500 * MILLISECOND)
/* Each stall in a row costs the program time, so the pause grows fourfold. */
#define STALL_PAUSE (25 * MILLISECOND)
#define STALL_FORGOTTEN_TIME (30 * SECOND)
enum { MOST_STALLS = 6 };
enum { LASTING_PAUSES = 4, RETRY_CALLS = 8, EAGER_MOVES = 3 };

static enum reason halted;

void move_halt(enum reason reason)
{
    halted = reason;
}

bool move_is_halted(void)
{
    return halted;
}

static void pause_attempts(struct move_policy *policy, uint64_t now)
{
    policy->not_before = now + least(SHORTEST_PAUSE << least(policy->attempts++, 16), LONGEST_PAUSE);
    policy->countdown = (int64_t)least(policy->decision.move_after, RETRY_CALLS);
}

static void stop_requiring_move(struct stream *s, enum reason failure)
{
    stream_lock(s);
    if (failure)
        drive_reset(s, failure);
    stream_drop_early(s);
    overrides_set_linger_zero(&s->overrides, s->fd, false);
    drive_shut_down(s);
    drive_follow(s, 0);
    stream_unlock(s);
    watchers_wake(&s->watchers);
}

static bool concerns_holders(enum reason reason)
{
    return reason == REASON_SHARED || reason == REASON_EXEC || reason == REASON_PASSED || reason == REASON_STDIO;
}

static void note_failure(struct connection *c, enum reason reason)
{
    if (reason == REASON_MAPPING_LIMIT)
        stream_because(&c->stream, reason, memory_mapping_limit_name());
    if (reason == REASON_UNUSUAL_CALL && reason == halted && !c->tcp_only)
        stream_because(&c->stream, reason, MAIN_THREAD_ENDED);
    if (reason == REASON_FORBIDDEN)
        stream_because(&c->stream, reason, seccomp_refused_call());
    /* That the peer is silent or gone, after a better reason is known, is not worth a log line. */
    bool is_vague = reason == REASON_NO_PEER || reason == REASON_PEER || reason == REASON_CLOSED;
    bool is_outdated = c->reason == REASON_NOT_BUSY || concerns_holders(c->reason) || c->reason == REASON_OFF ||
                       c->reason == REASON_RELOADED;
    if (reason != c->reason && (!is_vague || is_outdated)) {
        if (reason != REASON_PEER && reason != REASON_CLOSED)
            TOTALS_ADD(failed_moves[reason], 1);
        connection_stays(c, reason);
    }
}

static void give_up_attempt(struct connection *c, enum reason reason, uint64_t now)
{
    reason = reason == REASON_RESOURCES ? own_fd_shortage() : reason;
    if (c->policy.attempt) {
        c->policy.attempt->more_will_follow = c->closing && !c->policy.only_tells && history_expects_more(c);
        c->policy.attempt->path->close(c->policy.attempt);
    }
    c->policy.attempt = NULL;
    c->policy.only_tells = false;
    c->policy.awaits_survey_since = 0;
    c->policy.wants_attempt = c->policy.eager = c->policy.urgent = false;
    if (!c->stream.move_required)
        share_give_up(c);
    pause_attempts(&c->policy, now);
    if (reason == REASON_SHARED) /* the other holder is likely about to close it, or to let go of its channel */
        c->policy.not_before = least(c->policy.not_before, now + SHORTEST_PAUSE);
    if (reason != REASON_OFF)
        history_note_failure(c, reason, now);
    note_failure(c, reason);
    if (!reason_may_pass(reason) && !c->tcp_only)
        c->tcp_only = reason;
    if (c->stream.move_required && (c->tcp_only || reason == REASON_NO_DEVICE || reason == REASON_NO_FOLDER))
        stop_requiring_move(&c->stream, reason);
}

/* Unless the move is required: then the connection moves first, and returns at once. */
static enum reason ordered_to_stay(struct connection *c)
{
    return c->stream.move_required ? REASON_NONE : orders_obstacle(c, process_is_off());
}

static enum reason obstacle(struct connection *c)
{
    if (!c->stream.move_required && (halted || c->tcp_only))
        return c->tcp_only ? c->tcp_only : halted;
    enum reason found = ordered_to_stay(c);
    if (!found)
        found = obstacle_in_process(&c->stream);
    if (!found)
        found = share_take(c);
    if (!found)
        found = obstacle_in_options(c);
    return found;
}

/* A path says only that it is short of something. This is the limit on all rings that is the cause, if one is. */
static enum reason limit_reached(void)
{
    return memory_limit_in_the_way(2 * conf_settings()->ring_size + LARGEST_CHANNEL_HEADER, 1);
}

/* True if the path has reached a limit of its own, which is then named. */
static bool name_limit_if_full(struct connection *c, const struct path *path)
{
    bool is_full = path->is_full && path->is_full();
    if (is_full)
        stream_because(&c->stream, REASON_RESOURCES, path->limit_name());
    return is_full;
}

/* Has another connection give way, if the path has failed for want of room and this one is busier. */
static enum reason meet_shortage(struct connection *c, const struct path *path, enum reason reason, uint64_t now)
{
    if (reason == REASON_RESOURCES)
        reason = limit_reached() ?: reason;
    bool binds_all_paths = reason == REASON_MEMORY_LIMIT || reason == REASON_MAPPING_LIMIT;
    bool is_full = binds_all_paths || (reason == REASON_RESOURCES && name_limit_if_full(c, path));
    if (is_full && eviction_make_room(c, reason, binds_all_paths ? NULL : path, now))
        c->policy.attempts = 0; /* the next comes soon */
    return reason;
}

/* `so_far` is why no other path could begin. */
static enum reason open_between_namespaces(struct connection *c, const struct path *path, enum reason so_far,
                                           uint64_t now)
{
    enum reason why_not = REASON_NONE;
    if (!service_is_this_thread())
        return REASON_RENDEZVOUS;
    bool is_worth_a_look = conf_settings()->shm_folder || so_far == REASON_NO_DEVICE || so_far == REASON_NO_PATH;
    if (!is_worth_a_look || seccomp_forbids(CALLS_OF_VERBS) || !tunnel_is_container_link(&c->stream.rendezvous))
        return so_far;
    if (!(c->policy.attempt = path->open_between_namespaces(&c->stream.rendezvous, &why_not)))
        return meet_shortage(c, path, why_not, now);
    c->policy.attempt->stream = &c->stream;
    return REASON_NONE;
}

static enum reason open_some_path(struct connection *c, uint64_t now)
{
    enum reason first = REASON_NO_PATH;
    const struct path *last_resort = NULL;
    bool names_family = false;
    /* The kernel's address of the peer, which differs from connect's for a wildcard address. */
    struct rendezvous *r = &c->stream.rendezvous;
    if ((r->role == ROLE_CLIENT || !address_port(&r->peer)) && !address_of_peer(&r->peer, c->stream.fd))
        return REASON_PEER;
    for (unsigned i = 0; i < c->policy.decision.transports.count; i++) {
        const struct path *path = path_of(c->policy.decision.transports.items[i]);
        enum reason why_not = REASON_NO_PATH;
        if (path && path->crosses_hosts && !service_is_this_thread())
            return REASON_RENDEZVOUS;
        if (path && (c->policy.attempt = path->open(&c->stream.rendezvous, &why_not))) {
            c->policy.attempt->stream = &c->stream;
            return REASON_NONE;
        }
        if (path && first == REASON_NO_PATH)
            first = meet_shortage(c, path, why_not, now);
        if (path && path->open_between_namespaces && why_not == REASON_NO_PATH)
            last_resort = path;
        names_family |= transport_is_kernel_family(c->policy.decision.transports.items[i]);
    }
    if (last_resort)
        return open_between_namespaces(c, last_resort, first, now);
    return first == REASON_NO_PATH && names_family ? REASON_NO_FAMILY : first;
}

static bool awaits_survey(struct move_policy *policy, uint64_t now)
{
    uint64_t since = policy->awaits_survey_since ? policy->awaits_survey_since : now;
    uint64_t ask_again_at = obstacle_survey(since);
    policy->awaits_survey_since = ask_again_at ? since : 0;
    policy->not_before = most(policy->not_before, ask_again_at);
    return ask_again_at;
}

static bool awaits_libraries(struct connection *c, uint64_t now)
{
    if (!service_is_this_thread() || libraries_are_loaded(c))
        return false;
    c->policy.not_before = now + LOADING_PAUSE;
    return true;
}

/* Else the peer would report that nobody answered. Once for each reason, and not for one that may pass at once. */
static bool tell_peer(struct connection *c, enum reason reason)
{
    const struct preference *allowed = &c->policy.decision.transports;
    const struct path *path = path_of(TRANSPORT_VERBS);
    if (reason == c->policy.told || (reason_may_pass(reason) && reason != c->reason) || reason == REASON_PEER ||
        halted || c->tcp_only || c->stream.move_required || !service_is_this_thread() ||
        !memchr(allowed->items, TRANSPORT_VERBS, allowed->count))
        return false;
    bool has_made_room = reason_may_pass(reason) && !c->policy.attempts;
    if (has_made_room || own_fd_room() < own_fd_budget() / 2) /* attempts that can succeed come first */
        return false;
    c->policy.told = reason;
    if (!(c->policy.attempt = path->decline(&c->stream.rendezvous, reason)))
        return false;
    c->policy.attempt->stream = &c->stream;
    c->policy.only_tells = true;
    c->policy.eager = false;
    note_failure(c, reason);
    return true;
}

static void begin_attempt(struct connection *c, uint64_t now)
{
    enum tcp_phase phase = tcp_phase(c->stream.fd);
    if (phase == TCP_PHASE_CONNECTING) {
        c->policy.not_before = now + least(MILLISECOND << least(c->policy.attempts++, 16), 100 * MILLISECOND);
        c->policy.required_by = now + conf_settings()->move_deadline_ms * MILLISECOND;
        return;
    }
    if (phase != TCP_PHASE_ENDED && (awaits_libraries(c, now) || awaits_survey(&c->policy, now)))
        return;
    enum reason failure = phase == TCP_PHASE_ENDED ? REASON_PEER : obstacle(c);
    bool may_have_attempt = !failure || (!c->share.page && !concerns_holders(failure));
    c->stream.rendezvous.is_required = c->stream.move_required;
    c->stream.rendezvous.is_urgent = c->policy.urgent || c->stream.move_required;
    if (!failure)
        failure = eviction_obstacle(c, now);
    if (!failure)
        failure = open_some_path(c, now);
    if (failure == REASON_RENDEZVOUS) /* it is left to the service thread */
        return;
    c->policy.wants_attempt = false;
    c->policy.attempt_deadline = c->stream.move_required ? c->policy.required_by : now + ATTEMPT_TIME;
    if (failure && !(may_have_attempt && tell_peer(c, failure)))
        give_up_attempt(c, failure, now);
}

static enum reason why_time_ran_out(const struct connection *c)
{
    return c->policy.attempt && c->policy.attempt->setback ? c->policy.attempt->setback : REASON_NO_PEER;
}

static void end_or_prolong_attempt(struct connection *c, uint64_t now)
{
    const struct path *path = c->policy.attempt->path;
    if (path->needs_longer && path->needs_longer(c->policy.attempt))
        c->policy.attempt_deadline = now + ATTEMPT_TIME;
    else
        give_up_attempt(c, why_time_ran_out(c), now);
}

/* Under `sdp` the program's reads wait for the move, and only we can tell it that the connection has ended first. */
static void watch_for_early_end(struct stream *s)
{
    stream_lock(s);
    drive_follow(s, EPOLLRDHUP);
    stream_unlock(s);
    if (tcp_phase(s->fd) == TCP_PHASE_ENDED) /* the kernel has an error of its own, but bytes must not come before it */
        stop_requiring_move(s, tcp_unread(s->fd) ? REASON_NO_PEER : REASON_NONE);
    else if (sys_poll_now(s->fd, POLLRDHUP))
        watchers_wake(&s->watchers);
}

static void lose_socket(struct connection *c)
{
    stream_lock(&c->stream);
    drive_lose_socket(&c->stream);
    stream_unlock(&c->stream);
    c->tcp_only = REASON_UNSEEN_IO;
}

/* False if it must be called again once the service thread may open descriptors. */
static bool process_attempt(struct connection *c, uint64_t now)
{
    if ((c->policy.wants_attempt || c->stream.move_required) && !stream_has_socket(&c->stream))
        lose_socket(c);
    if (c->stream.move_required)
        watch_for_early_end(&c->stream);
    if (c->stream.move_required && c->closing && !c->stream.early_count && !holders_are_several(&c->stream.holders))
        stop_requiring_move(&c->stream, REASON_NONE);
    if (c->stream.move_required && now >= c->policy.required_by) {
        give_up_attempt(c, why_time_ran_out(c), now);
        stop_requiring_move(&c->stream, c->reason);
    }
    if (c->stream.move_required) /* a return waits for the move */
        c->policy.wants_attempt = !c->policy.attempt;
    else if (c->stream.returning && (c->policy.attempt || c->policy.wants_attempt))
        give_up_attempt(
            c, c->policy.attempt && c->stream.returning == REASON_CLOSED ? REASON_NO_PEER : c->stream.returning, now);
    else if (c->policy.attempt && now >= c->policy.attempt_deadline)
        end_or_prolong_attempt(c, now);

    if (c->policy.wants_attempt && now >= c->policy.not_before && service_is_this_thread()) {
        if (!service_may_open(c->policy.urgent || c->stream.move_required))
            return false;
        begin_attempt(c, now);
    }
    c->policy.wants_attempt |= c->stream.move_required && !c->policy.attempt;
    return true;
}

static void plan_next_move(struct connection *c, uint64_t now)
{
    pause_attempts(&c->policy, now);
    /* The pause is against moves that end at once. After one that lasted, the socket may only be changing hands. */
    if (now - c->policy.moved_at >= LASTING_PAUSES * (c->policy.not_before - now) && !c->stream.tcp_ended)
        c->policy.not_before = now;
    c->policy.stalls = now - c->policy.moved_at < STALL_FORGOTTEN_TIME ? c->policy.stalls : 0;
    if (c->reason == REASON_STALLED || c->reason == REASON_RESOURCES)
        c->policy.not_before = now + (STALL_PAUSE << 2 * least(c->policy.stalls++, MOST_STALLS));
    /* A peer that forks right after accept has only just returned, and its child will look for us. */
    c->policy.wants_attempt = !c->policy.decision.move_after && c->policy.moves < EAGER_MOVES && !c->stream.returning &&
                              !c->tcp_only && !c->stream.holders.awaits_owner;
}

static void set_mode(struct connection *c)
{
    enum mode mode = connection_mode_on_tcp(c);
    if (c->stream.channel || c->stream.move_required || c->policy.eager || c->stream.holders.awaits_owner)
        mode = MODE_MANAGED;
    if (c->mode == mode || c->mode == MODE_FOREIGN)
        return;
    c->mode = mode;
    connection_events.mode_changed(c);
    watchers_wake(&c->stream.watchers);
}

static void come_to_rest(struct connection *c)
{
    c->stream.returning = REASON_NONE;
    c->awaited.since = 0;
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
    share_end_if_alone(c);
    if (share_answer(c)) {
        c->stream.returning = c->stream.returning ? c->stream.returning : REASON_SHARED;
        c->awaited.since = c->awaited.since ? c->awaited.since : now;
        c->awaited.may_keep_ring = false;
    }
    if (c->stream.channel) {
        due = open_channel_process(c, now);
        if (c->stream.channel)
            due = least(due, history_note_progress(c, now));
        else
            plan_next_move(c, now);
    }
    if (!c->stream.channel) {
        is_postponed = !process_attempt(c, now);
        due = c->policy.attempt ? c->policy.attempt_deadline : NEVER;
        due = least(due, c->policy.wants_attempt ? c->policy.not_before : NEVER);
        due = least(due, c->stream.move_required ? c->policy.required_by : NEVER);
    }
    due = least(due, takeover_process(c, now));
    set_mode(c);
    if (is_postponed)
        timer_postpone(&c->policy.timer);
    else
        timer_set(&c->policy.timer, due);
    if (connection_is_on_tcp(c))
        come_to_rest(c);
}

void move_opened(struct connection *c, struct channel *channel)
{
    if (c->policy.only_tells) { /* a path must not open such an attempt */
        move_failed(c, c->policy.told);
        return;
    }
    c->policy.attempt = channel;
    if (!share_confirm(&c->stream.holders)) {
        move_failed(c, REASON_SHARED);
        return;
    }
    char what[32];
    snprintf(what, sizeof what, "moved to %s", channel->path->name);
    stream_log(&c->stream, LOG_AT_CONNECTION, what, REASON_NONE);
    if (channel->path->crosses_hosts || holders_are_several(&c->stream.holders))
        connection_events.death_would_lose_bytes();
    history_note_move(c, channel);
    eviction_forget(c);
    c->policy.attempt = NULL;
    c->policy.eager = c->policy.urgent = false;
    c->policy.silent = false;
    c->policy.moves++;
    c->policy.attempts =
        (unsigned)least(c->policy.moves - 1, 5); /* a connection that keeps returning waits longer, but not long */
    c->reason = c->policy.told = REASON_NONE;
    c->policy.moved_at = clock_now();
    c->policy.countdown = INT64_MAX;
    c->mode = MODE_MANAGED;
    connection_events.mode_changed(c);
    stream_lock(&c->stream);
    drive_attach(&c->stream, channel);
    flow_monitor_start(&c->stream);
    stats_moved(c);
    stream_unlock(&c->stream);
    watchers_wake(&c->stream.watchers);
    move_process(c);
}

void move_failed(struct connection *c, enum reason reason)
{
    uint64_t now = clock_now();
    c->peer_reason = c->policy.attempt->peer_reason;
    if (reason == REASON_DECLINED)
        stream_because(&c->stream, reason, reason_code(c->peer_reason));
    if (reason == REASON_RESOURCES && !c->peer_reason)
        name_limit_if_full(c, c->policy.attempt->path);
    if (reason == REASON_RESOURCES) /* they may be the peer's, and then an eviction here would not help */
        reason = limit_reached() ?: reason;
    else
        reason = meet_shortage(c, c->policy.attempt->path, reason, now);
    give_up_attempt(c, reason, now);
    move_process(c);
}

/* False if the number is no longer that of the socket that we saw connected. */
static bool note_socket(struct stream *s)
{
    s->cookie = tcp_cookie(s->fd);
    return s->cookie && stream_learn_addresses(s);
}

static enum reason why_no_service(struct connection *c)
{
    if (deferral_in_handler())
        return REASON_SIGNAL_HANDLER;
    if (seccomp_forbids(CALLS_OF_ANY_PATH))
        return REASON_FORBIDDEN;
    return stream_because(&c->stream, REASON_RESOURCES, service_running() ? NULL : "no thread: ulimit -u or pids.max");
}

enum haste { AT_LEISURE, EAGERLY, URGENTLY }; /* see struct move_policy */

static void want_attempt(struct connection *c, enum haste haste, uint64_t now)
{
    if (!c->stream.cookie && !c->tcp_only && !note_socket(&c->stream))
        lose_socket(c);
    else if (!address_port(&c->stream.rendezvous.local)) /* a forked child has taken the cookie by itself */
        stream_learn_addresses(&c->stream);
    enum reason failure = c->tcp_only ? c->tcp_only : halted;
    if (!failure && !service_running()) /* no thread is started in vain */
        failure = ordered_to_stay(c);
    if (!failure && c->is_standard)
        failure = REASON_STDIO;
    if (!failure && !c->stream.move_required && !share_may_take(c))
        failure = REASON_SHARED;
    if (!failure && (!service_start() || !share_prepare()))
        failure = why_no_service(c);
    if (failure) {
        give_up_attempt(c, failure, now);
        if (c->stream.move_required)
            stop_requiring_move(&c->stream, failure);
    } else {
        connection_events.service_started();
        c->policy.wants_attempt = true;
        c->policy.eager = haste >= EAGERLY;
        c->policy.urgent = haste == URGENTLY;
        c->policy.countdown = INT64_MAX;
        /* A handshake within the host takes about as long as handing it to another thread. */
        if (haste == EAGERLY && !c->lesson.crosses_hosts && !is_vfork_child())
            begin_attempt(c, now);
        if (c->policy.attempt)
            timer_set(&c->policy.timer, c->policy.attempt_deadline);
        else
            work_schedule(&c->stream.work);
    }
    set_mode(c);
}

enum reason move_wait_for(struct connection *c, struct channel *attempt)
{
    if (halted || !connection_start_service())
        return halted ? halted : why_no_service(c);
    c->policy.attempt = attempt;
    c->policy.attempt_deadline = clock_now() + conf_settings()->move_deadline_ms * MILLISECOND;
    c->policy.eager = true;
    move_process(c);
    return REASON_NONE;
}

static bool may_try(const struct connection *c)
{
    return c->mode == MODE_PLAIN && c->stream.connected && !c->closing && connection_is_on_tcp(c) && !is_vfork_child();
}

void move_consider(struct connection *c)
{
    uint64_t now = clock_now();
    c->policy.countdown = RETRY_CALLS;
    if (now < c->policy.not_before)
        return;
    control_lock();
    if (may_try(c))
        want_attempt(c, AT_LEISURE, now);
    control_unlock();
}

void move_begin_counting(struct connection *c)
{
    uint64_t now = clock_now();
    c->activity.measured_at = now;
    c->policy.countdown = c->policy.decision.move_after;
    c->stream.move_required = c->policy.decision.use == USE_SDP;
    c->policy.required_by = now + conf_settings()->move_deadline_ms * MILLISECOND;
    if (c->stream.move_required)
        c->policy.decision.move_after = 0;
    if (c->tcp_only || !c->policy.decision.move_after) {
        want_attempt(c, URGENTLY, now);
        return;
    }
    if (c->policy.decision.adapts)
        c->policy.countdown = history_advise(c, now);
    if (!c->policy.countdown)
        want_attempt(c, EAGERLY, now);
    if (c->policy.eager)
        return;
    c->policy.silent = true;
    c->policy.attempt_deadline = now + SILENT_TIME;
    wait_wakes_by = least(wait_wakes_by, c->policy.attempt_deadline);
}

uint64_t move_check_silent(uint64_t now)
{
    if (LIKELY(now < wait_wakes_by))
        return wait_wakes_by;
    control_lock();
    uint64_t due = NEVER;
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (c->policy.silent && now < c->policy.attempt_deadline) {
            due = now + SILENT_TIME / 2; /* not at its own time, or a busy server would walk the list for each */
        } else if (c->policy.silent) {
            c->policy.silent = false;
            if (may_try(c))
                want_attempt(c, URGENTLY, now);
        }
    }
    wait_wakes_by = due;
    control_unlock();
    return due;
}
