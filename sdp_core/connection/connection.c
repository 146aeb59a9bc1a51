#include "sdp_core/connection/connection.h"

#include <sys/epoll.h>
#include <unistd.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/plain.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/connection/share.h"
#include "sdp_core/path/quick.h"
#include "sdp_core/process/status.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/flow_monitor.h"

enum { LOCK_TRIES = 200 };

struct connection_list connections;
static struct pool pool = {.size = sizeof(struct connection)};

static void work_due(struct work_item *work)
{
    move_process(CONTAINER_OF(work, struct connection, work));
}

static void timer_due(struct timer *timer)
{
    move_process(CONTAINER_OF(timer, struct connection, timer));
}

static void reset_direction(struct direction *direction, quick_call *quick)
{
    atomic_store_explicit(&direction->quick, quick, memory_order_relaxed);
    plain_forget_calls(direction);
    atomic_store_explicit(&direction->tcp_bytes, 0, memory_order_relaxed);
    direction->count_is_stale = false;
    direction->fd = -1;
}

struct connection *connection_create(int fd)
{
    struct connection *c = pool_take(&pool);
    if (!c)
        return NULL;
    memset(&c->watchers, 0, sizeof *c - offsetof(struct connection, watchers));
    reset_direction(&c->in, quick_receive);
    reset_direction(&c->out, quick_send);
    c->work.run = work_due;
    c->timer.due = timer_due;
    flow_monitor_init(c);
    c->closing_fd = -1;
    c->countdown = INT64_MAX;
    c->fd = fd;
    c->second_listener = c->both_listeners = -1;
    c->sdp_options.zcopy_threshold = -1;
    c->descriptors = 1;
    c->reason = REASON_NOT_BUSY;
    c->references = 1;
    c->mode = MODE_PLAIN;
    LIST_INSERT_HEAD(&connections, c, link);
    return c;
}

struct decision connection_decide(const struct connection *c, enum role role, const union address *server,
                                  const union address *peer)
{
    if (c->sdp_options.is_sdp_family)
        return conf_decide_for_sdp_family();
    return conf_decide(&(struct question){role, &server->any, peer ? &peer->any : NULL});
}

void connection_established(struct connection *c, enum role role, const union address *peer)
{
    c->rendezvous = (struct rendezvous){.connection = c, .socket = &c->fd, .role = role, .peer = *peer};
    if (!address_of_socket(&c->rendezvous.local, c->fd))
        return;
    c->connected = true;
    stats_established(c);
    c->decision = connection_decide(c, role, role == ROLE_SERVER ? &c->rendezvous.local : peer, peer);
    c->rendezvous.trust = c->decision.trust;
    c->rendezvous.tunnel = c->decision.tunnel;
    if (c->decision.use == USE_TCP)
        return_for_good(c, conf_is_broken() ? REASON_BAD_RULES : REASON_RULE);
    else if (status_is_off())
        return_for_good(c, REASON_OFF);
    else
        move_begin_counting(c);
}

bool connection_rehome(struct connection *c, int fd, bool copy)
{
    connection_lock(c);
    int before = c->fd;
    drive_follow(c, 0);
    c->fd = fd;
    bool done = !copy || own_fd_copy(&c->fd, fd);
    if (!done)
        c->fd = before;
    c->fd_is_own = copy && done;
    drive_step_locked(c);
    connection_unlock(c);
    connection_wake(c);
    return done;
}

void connection_release(struct connection *c)
{
    if (LIKELY(atomic_fetch_sub(&c->references, 1) > 1))
        return;
    control_lock();
    c->mode = MODE_KERNEL;
    c->error = 0;
    timer_set(&c->timer, NEVER);
    if (c->fd_is_own)
        own_fd_close(&c->fd);
    own_fd_close(&c->second_listener);
    own_fd_close(&c->both_listeners);
    share_let_go(c);
    LIST_REMOVE(c, link);
    pool_give(&pool, c);
    control_unlock();
}

bool connection_has_socket(const struct connection *c)
{
    return c->fd >= 0 && tcp_cookie(c->fd) == c->cookie;
}

bool connection_try_lock(struct connection *c)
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

void connection_wake(struct connection *c)
{
    lock_take(&c->watch_lock);
    list_for_each (watcher, LIST_FIRST(&c->watchers), link.le_next)
        watcher->wake(watcher);
    lock_drop(&c->watch_lock);
}

void connection_log(const struct connection *c, enum log_level level, const char *what, enum reason reason)
{
    if (!c->connected || !log_wanted(level))
        return;
    struct address_text local = address_text(&c->rendezvous.local), peer = address_text(&c->rendezvous.peer);
    const char *arrow = c->rendezvous.role == ROLE_CLIENT ? "->" : "<-";
    if (reason)
        log_line(level, "%s %s %s: %s (%s): %s", local.text, arrow, peer.text, what, reason_code(reason),
                 reason_text(reason));
    else
        log_line(level, "%s %s %s: %s", local.text, arrow, peer.text, what);
}

void connection_stays(struct connection *c, enum reason reason)
{
    if (c->reason == REASON_KERNEL_FAMILY)
        return;
    if (reason != c->reason)
        connection_log(c, LOG_AT_CONNECTION, "stays on TCP", reason);
    c->reason = reason;
    stats_stays(c);
}
