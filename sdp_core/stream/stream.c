#include "sdp_core/stream/stream.h"

#include "sdp_core/base/pool.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/path/quick.h"

enum { LOCK_TRIES = 200 };

static void reset_direction(struct direction *direction, quick_call *quick)
{
    atomic_store_explicit(&direction->quick, quick, memory_order_relaxed);
    direction_forget_calls(direction);
    atomic_store_explicit(&direction->tcp_bytes, 0, memory_order_relaxed);
    atomic_store_explicit(&direction->calls, 0, memory_order_relaxed);
    direction->count_is_stale = false;
    direction->fd = -1;
}

void stream_init(struct stream *s, int fd)
{
    memset((void *)&s->returning, 0, sizeof *s - offsetof(struct stream, returning));
    reset_direction(&s->in, quick_receive);
    reset_direction(&s->out, quick_send);
    watchers_init(&s->watchers);
    s->fd = fd;
}

void stream_forked(struct stream *s)
{
    stream_unlock(s);
    watchers_forked(&s->watchers);
    direction_forget_calls(&s->in);
    direction_forget_calls(&s->out);
    stream_drop_early(s);
    s->in.fast = s->out.fast = s->channel = NULL;
    s->dialling = s->holders.awaits_owner = s->holders.children_have_channel = false;
    s->blocking.known = 0;
    s->overrides = (struct overrides){.linger = s->overrides.linger};
    s->followed_events = 0;
    s->shut_wanted = 0;
    s->returning = REASON_NONE;
}

bool stream_learn_addresses(struct stream *s)
{
    struct rendezvous *r = &s->rendezvous;
    union address local;
    if (!address_of_socket(&local, s->fd) ||
        (address_port(&r->local) && address_port(&r->local) != address_port(&local)))
        return false;
    r->local = local;
    if (!address_port(&r->peer)) /* this fails after a reset */
        address_of_peer(&r->peer, s->fd);
    return true;
}

bool stream_has_socket(const struct stream *s)
{
    return s->fd >= 0 && tcp_cookie(s->fd) == s->cookie;
}

void stream_drop_early(struct stream *s)
{
    if (s->early)
        pages_give(s->early, EARLY_SIZE);
    s->early = NULL;
    s->early_count = 0;
    s->move_required = false;
}

void stream_log(const struct stream *s, enum log_level level, const char *what, enum reason reason)
{
    if (!s->connected || !log_wanted(level))
        return;
    struct address_text local = address_text(&s->rendezvous.local), peer = address_text(&s->rendezvous.peer);
    const char *arrow = s->rendezvous.role == ROLE_CLIENT ? "->" : "<-";
    const char *particulars = stream_particulars(s, reason);
    if (reason)
        log_line(level, "%s %s %s: %s (%s): %s%s%s", local.text, arrow, peer.text, what, reason_code(reason),
                 reason_text(reason), *particulars ? ": " : "", particulars);
    else
        log_line(level, "%s %s %s: %s", local.text, arrow, peer.text, what);
}

bool stream_try_lock(struct stream *s)
{
    for (int tries = 0; tries < LOCK_TRIES; tries++) {
        if (lock_try(&s->in.lock)) {
            if (lock_try(&s->out.lock))
                return true;
            lock_drop(&s->in.lock);
        }
        cpu_relax();
    }
    return false;
}
