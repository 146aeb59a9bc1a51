#include "sdp_core/connection/lifetime.h"

#include "sdp_core/base/control.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/connection/eviction.h"
#include "sdp_core/connection/history.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/share.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/flow_monitor.h"

static struct pool pool = {.size = sizeof(struct connection)};

static void work_due(struct work_item *work)
{
    move_process(CONTAINER_OF(work, struct connection, stream.work));
}

static void timer_due(struct timer *timer)
{
    move_process(CONTAINER_OF(timer, struct connection, policy.timer));
}

struct connection *connection_create(int fd)
{
    struct connection *c = pool_take(&pool);
    if (!c)
        return NULL;
    memset(&c->link, 0, sizeof *c - offsetof(struct connection, link));
    stream_init(&c->stream, fd);
    flow_monitor_init(&c->stream);
    c->stream.work.run = work_due;
    c->policy.timer.due = timer_due;
    c->closing_fd = -1;
    c->policy.countdown = INT64_MAX;
    c->family.second_listener = c->family.both_listeners = -1;
    c->sdp_options.zcopy_threshold = -1;
    c->descriptors = 1;
    c->reason = REASON_NOT_BUSY;
    c->references = 1;
    c->mode = MODE_PLAIN;
    LIST_INSERT_HEAD(&connections, c, link);
    return c;
}

bool connection_rehome(struct connection *c, int fd, bool copy)
{
    stream_lock(&c->stream);
    int before = c->stream.fd;
    drive_follow(&c->stream, 0);
    c->stream.fd = fd;
    bool done = !copy || own_fd_copy(&c->stream.fd, fd);
    if (!done)
        c->stream.fd = before;
    c->fd_is_own = copy && done;
    drive_step_locked(&c->stream);
    stream_unlock(&c->stream);
    watchers_wake(&c->stream.watchers);
    return done;
}

void connection_release(struct connection *c)
{
    if (LIKELY(atomic_fetch_sub(&c->references, 1) > 1))
        return;
    control_lock();
    c->mode = MODE_KERNEL;
    c->stream.error = 0;
    timer_set(&c->policy.timer, NEVER);
    share_let_go(c);
    if (c->fd_is_own)
        own_fd_close(&c->stream.fd);
    own_fd_close(&c->family.second_listener);
    own_fd_close(&c->family.both_listeners);
    history_note_end(c);
    eviction_forget(c);
    LIST_REMOVE(c, link);
    pool_give(&pool, c);
    control_unlock();
}

void connections_forked(void)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        share_inherit(c);
        stream_forked(&c->stream);
        c->policy.attempt = NULL;
        c->policy.only_tells = c->policy.wants_attempt = c->policy.eager = c->policy.urgent = false;
        c->awaited.since = 0;
        c->has_usual_options = false; /* the parent may set others */
        c->references = 1;
        if (!c->descriptors) {
            c->fd_is_own = false;
            connection_release(c);
        } else if (c->mode != MODE_KERNEL) {
            c->mode = MODE_FOREIGN;
        }
    }
    share_forked();
}
