#include "sdp_core/process/process.h"

#include <pthread.h>
#include <unistd.h>

#include "sdp_core/base/blocking.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/keyring.h"
#include "sdp_core/base/memory_limits.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/signal_order.h"
#include "sdp_core/connection/heirs.h"
#include "sdp_core/connection/libraries.h"
#include "sdp_core/connection/lifetime.h"
#include "sdp_core/connection/marks.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/obstacle.h"
#include "sdp_core/connection/path_events.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/connection/share.h"
#include "sdp_core/connection/summary.h"
#include "sdp_core/poll/epoll_set.h"
#include "sdp_core/poll/poll_cache.h"
#include "sdp_core/process/fatal.h"
#include "sdp_core/process/status.h"
#include "sdp_core/sleep/alarm.h"
#include "sdp_core/sleep/cq_waiter.h"
#include "sdp_core/stream/paths.h"

/* Several threads can halt moves at once, each for a while. */
static unsigned halts, leaving;
static _Thread_local unsigned own_suspensions; /* the halts that go on in a forked child */
static enum reason halted_for_good;
static atomic_bool confined;

static void begin_halt(enum reason reason)
{
    halts++;
    move_halt(reason);
}

static void end_halt(void)
{
    if (!--halts)
        move_halt(halted_for_good);
}

void process_begin(void)
{
    static atomic_bool begun;
    if (begun || atomic_exchange(&begun, true))
        return;
    path_events = connection_path_events;
    connection_events = (struct connection_events){.mode_changed = epoll_sets_follow,
                                                   .count_epoll_descriptors = epoll_sets_count_descriptors,
                                                   .service_started = status_open,
                                                   .death_would_lose_bytes = fatal_channel_opened};
    /* Registered first, our handlers hold the control lock for the shortest time: inside all the others. */
    pthread_atfork(process_before_fork, process_in_parent, process_in_child);
}

void process_before_fork(void)
{
    int saved = errno;
    control_lock();
    epoll_sets_before_fork();
    if (!share_before_fork())
        return_all_unaided(REASON_RESOURCES);
    deferral_begin_fork();
    errno = saved;
}

void process_in_parent(void)
{
    deferral_end_fork();
    control_unlock();
}

#define TELL_PATHS(news)                                                         \
    for (enum transport transport = 0; transport < TRANSPORT_COUNT; transport++) \
        if (path_of(transport) && path_of(transport)->news)                      \
    path_of(transport)->news()

void process_in_child(void)
{
    deferral_end_fork();
    vfork_forget();
    memory_is_all_locked = false;
    control_forked();
    libraries_forked(); /* while the gate still tells of a load */
    service_forked();
    blocking_forked();
    own_fd_forked();
    obstacle_forked();
    heirs_forked();
    keyring_forget(); /* without a service thread, a change of privileges would leave it */
    status_forked();
    fatal_forked();
    signal_order_forked();
    TELL_PATHS(forked);
    alarms_forked();
    cq_waiter_forked();
    epoll_sets_forked();
    poll_cache_forked();
    connections_forked();
    leaving = 0;
    if (!(halts = own_suspensions))
        move_halt(halted_for_good);
    control_unlock();
}

void process_before_vfork(void)
{
    if (!confined)
        vfork_expect();
}

void process_leave(bool exiting)
{
    control_lock();
    if (!leaving)
        begin_halt(REASON_CLOSED);
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        c->closing |= exiting;
        stats_closing(c);
    }
    bool first = !leaving++;
    return_begin_all(REASON_CLOSED);
    return_finish_all();
    if (first)
        share_leave_all(exiting);
    summary_flush();
    control_unlock();
}

void process_stay(void)
{
    control_lock();
    if (!--leaving) {
        share_rejoin_all();
        end_halt();
    }
    control_unlock();
}

void process_suspend(enum reason reason)
{
    int saved = errno;
    control_lock();
    own_suspensions++;
    begin_halt(reason);
    return_begin_all(reason);
    return_finish_all();
    if (service_running()) {
        TELL_PATHS(retire);
        share_retire();
        heirs_retire();
        status_retire();
        service_stop();
        keyring_forget();
    }
    control_unlock();
    errno = saved;
}

void process_resume(void)
{
    control_lock();
    own_suspensions--;
    end_halt();
    control_unlock();
}

void process_suspend_for_good(enum reason reason)
{
    control_lock();
    halted_for_good = reason;
    process_start_over(reason);
    control_unlock();
}

bool process_can_start_over(void)
{
    return service_running() && !deferral.depth && !is_vfork_child();
}

void process_start_over(enum reason reason)
{
    process_suspend(reason);
    process_resume();
}

void process_follow_caller(void)
{
    if (!process_can_start_over())
        return;
    control_lock();
    if (!service_replace_thread())
        process_start_over(deferral_in_handler() ? REASON_SANDBOX : REASON_RESOURCES);
    blocking_outlast_threads();
    control_unlock();
}

void process_follow_call(long number, const long arguments[6], long result)
{
    if (!process_can_start_over())
        return;
    control_lock();
    if (deferral_in_handler())
        process_start_over(REASON_SANDBOX);
    else if (!service_replace_thread() && service_call(number, arguments) != result)
        process_start_over(REASON_RESOURCES);
    blocking_outlast_threads();
    control_unlock();
}

void process_forget_peers(void)
{
    if (!process_can_start_over())
        return;
    int saved = errno;
    control_lock();
    TELL_PATHS(forget_peers);
    keyring_forget();
    control_unlock();
    errno = saved;
}

void process_fit_memory_limits(void)
{
    if (!process_can_start_over())
        return;
    control_lock();
    if (!memory_limits_allow(0))
        process_start_over(REASON_RESOURCES);
    control_unlock();
}

void process_confine(enum reason reason)
{
    control_lock();
    confined = true;
    marks_abandon();
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        return_begin(c, reason, true);
    wait_wakes_by = NEVER;
    control_unlock();
    process_suspend_for_good(reason);
    control_lock();
    stats_confined();
    control_unlock();
}

bool process_is_confined(void)
{
    return confined;
}
