/* Receiving on a connection that is moved, or about to be. */
#include <netinet/tcp.h>

#include "sdp_core/base/tcp.h"
#include "sdp_core/connection/claim.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/io/transfer.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/flow_monitor.h"
#include "sdp_core/stream/route.h"

enum { SERVED_FLAGS = MSG_DONTWAIT | MSG_NOSIGNAL | MSG_PEEK | MSG_WAITALL | MSG_TRUNC | MSG_CMSG_CLOEXEC };

enum { MOST_STEPS = 2 }; /* in one try: from the ring to the frozen ring, and on to TCP */

/* What one stretch of receiving found, if not an error. */
enum outcome { DRAINED, FILLED, AT_START, ENDED };

/* A call that could return with the bytes that it has leaves the writer's offer to the next. */
static bool receive_offer(struct channel *channel, struct transfer *t)
{
    if (!channel->path->receive_offer || (t->done && !(t->flags & MSG_WAITALL)))
        return false;
    struct iovec part = transfer_next(t);
    bool accepts = t->allows_zcopy && !(t->flags & (MSG_PEEK | MSG_TRUNC));
    size_t count = channel->path->receive_offer(channel, accepts ? part.iov_base : NULL, part.iov_len);
    transfer_advance(t, count);
    return count;
}

static long receive_from_ring(struct channel *channel, struct transfer *t)
{
    while (t->left) {
        struct iovec part = transfer_next(t);
        void *bytes = t->flags & MSG_TRUNC ? NULL : part.iov_base;
        if (!part.iov_base && !(t->flags & MSG_TRUNC))
            return channel->path->readable(channel) ? -EFAULT : DRAINED;
        size_t count = t->flags & MSG_PEEK ? channel->path->peek(channel, bytes, part.iov_len, t->done)
                                           : channel->path->take(channel, bytes, part.iov_len);
        transfer_advance(t, count);
        if (count < part.iov_len && !receive_offer(channel, t))
            return DRAINED;
    }
    return FILLED;
}

/* The ring's bytes behind those that TCP still holds. */
static size_t beyond_start(const struct stream *s)
{
    const struct machine *m = &s->machine;
    return least(m->peer.arrived - least(m->peer.arrived, m->in->start), s->channel->in_ring.size);
}

/* Copies from the ring without telling the writer. Returns how many; fewer than it could if it met a null pointer. */
static size_t copy_from_ring(const struct ring *ring, uint64_t offset, size_t count, struct transfer *t)
{
    size_t at = 0;
    while (at < count && t->left) {
        struct iovec part = transfer_next(t);
        size_t step = least(part.iov_len, count - at);
        if (!(t->flags & MSG_TRUNC) && !part.iov_base)
            break;
        if (!(t->flags & MSG_TRUNC))
            ring_read(ring, offset + at, part.iov_base, step);
        transfer_advance(t, step);
        at += step;
    }
    return at;
}

static long receive_from_frozen_ring(struct channel *channel, struct transfer *t, size_t available)
{
    size_t skip = t->flags & MSG_PEEK ? least(t->done, available) : 0;
    available = least(available, channel->in_ring.size) - skip;
    size_t count = copy_from_ring(&channel->in_ring, channel->in.consumed + skip, available, t);
    if (!(t->flags & MSG_PEEK))
        channel->in.consumed += count;
    if (!t->left)
        return FILLED;
    return count < available ? -EFAULT : DRAINED;
}

static long receive_from_tcp(struct connection *c, struct transfer *t, uint64_t limit, bool *busy)
{
    /* As in the kernel, queued bytes come before an error, and a call that has bytes leaves the error alone. EPIPE
     * stands for a reset after a FIN, which a receive does not report. */
    if (UNLIKELY(c->stream.error) && c->stream.error != EPIPE && !tcp_unread(c->stream.fd))
        return t->done ? ENDED : -atomic_exchange(&c->stream.error, 0);
    size_t asked = limit;
    long count = transfer_by_tcp(t, false, c->stream.fd, t->flags & ~MSG_WAITALL, &asked);
    if (count <= 0) {
        if (count == -EAGAIN)
            return DRAINED;
        stream_note_end(&c->stream);
        return count ? transfer_fail(&c->stream, t, count) : ENDED;
    }
    if (t->flags & MSG_PEEK) {
        if ((uint64_t)count == limit)
            copy_from_ring(&c->stream.channel->in_ring, c->stream.channel->in.start, beyond_start(&c->stream), t);
        return DRAINED;
    }
    *busy |= plain_count(c, &c->stream.in, (size_t)count);
    if (c->stream.channel)
        c->stream.channel->in.consumed += (uint64_t)count;
    if (c->stream.channel && c->stream.machine.reader == READER_READY) /* the writer starts once all is acknowledged */
        sys_set_option(c->stream.fd, IPPROTO_TCP, TCP_QUICKACK, 1);
    if ((uint64_t)count == limit)
        return AT_START;
    return (size_t)count < asked ? DRAINED : FILLED;
}

static void step_if(struct stream *s, bool needed)
{
    if (LIKELY(!needed))
        return;
    lock_take(&s->out.lock);
    drive_step_locked(s);
    lock_drop(&s->out.lock);
}

/* The service thread learns of TCP's events a moment later. That matters only to a call that the ring cannot satisfy:
 * one that finds it empty, or asks how much there is. Or if another reader may have been at the socket. */
static bool needs_step(const struct stream *s, bool counts)
{
    uint64_t limit;
    if (!s->channel || s->in.fast || s->machine.reader < READER_FAST || s->machine.reader == READER_DONE)
        return drive_peer_changed(s);
    return drive_peer_changed(s) || counts || s->is_handed_over || stream_receive_route(s, &limit) == ROUTE_WAIT;
}

/* The ring froze under us, or we have emptied its last bytes. */
static bool ring_may_have_ended(const struct stream *s, enum route route)
{
    bool is_last = route == ROUTE_FROZEN_RING || (route == ROUTE_RING && s->machine.fenced);
    return is_last ? s->channel->in.consumed >= s->machine.peer.arrived || drive_peer_changed(s)
                   : route == ROUTE_RING && drive_peer_changed(s);
}

static long receive_locked(struct connection *c, struct transfer *t, bool *busy)
{
    step_if(&c->stream, needs_step(&c->stream, t->flags & MSG_PEEK));
    for (unsigned steps = 0;;) {
        uint64_t limit;
        enum route route = stream_receive_route(&c->stream, &limit);
        long outcome = DRAINED;
        if (route == ROUTE_TCP)
            outcome = receive_from_tcp(c, t, limit, busy);
        else if (route == ROUTE_RING)
            outcome = receive_from_ring(c->stream.channel, t);
        else if (route == ROUTE_FROZEN_RING)
            outcome = receive_from_frozen_ring(c->stream.channel, t, limit);

        if (UNLIKELY(outcome < 0) && route == ROUTE_TCP && drive_peer_changed(&c->stream) && outcome != -EFAULT &&
            !steps++) {
            c->stream.error = (int)-outcome; /* the peer may have filled the ring before it died */
            step_if(&c->stream, true);
        } else if (outcome == AT_START) {
            step_if(&c->stream, true);
        } else if (ring_may_have_ended(&c->stream, route) && outcome >= 0 && steps++ < MOST_STEPS) {
            step_if(&c->stream, true);
            if (t->done && t->flags & MSG_PEEK)
                return outcome;
        } else if (outcome != FILLED) {
            return outcome;
        }
        if (!t->left)
            return FILLED;
    }
}

static void note_shown(struct stream *s, size_t count)
{
    struct channel *channel = s->channel;
    if (channel && count && channel->in.consumed + count > channel->in.shown) {
        channel->in.shown = channel->in.consumed + count;
        watchers_wake_unaware(&s->watchers, channel->in.shown);
    }
    s->input_was_seen = true;
}

static long attempt_once(struct connection *c, struct transfer *t)
{
    bool busy = false;
    t->allows_zcopy = transfer_allows_zcopy(c, t, false);
    transfer_lock(c, &c->stream.in, t);
    long outcome = receive_locked(c, t, &busy);
    if (t->flags & MSG_PEEK)
        note_shown(&c->stream, t->done);
    else if (UNLIKELY(c->stream.writer_is_blocked))
        flow_note_read_beside_writer(&c->stream);
    bool is_shut = c->stream.shut_wanted & SHUT_READING && !c->stream.holders.awaits_owner;
    lock_drop(&c->stream.in.lock);
    if (UNLIKELY(busy))
        move_consider(c);
    if (outcome < 0)
        return outcome;
    return outcome == ENDED || is_shut || !t->left || (t->done && !(t->flags & MSG_WAITALL)) ? 0 : -EAGAIN;
}

/* Each peek begins at the head of the stream. One that waits for all ends with the stream. */
static long peek_once(struct connection *c, struct transfer *t)
{
    struct transfer peek = *t;
    peek.done = 0;
    bool ended = t->flags & MSG_WAITALL && !c->stream.in.fast && sys_poll_now(c->stream.fd, POLLRDHUP);
    long result = attempt_once(c, &peek);
    t->done = peek.done;
    return ended && t->done && result == -EAGAIN ? 0 : result;
}

static long attempt(struct connection *c, struct transfer *t)
{
    return t->flags & MSG_PEEK ? peek_once(c, t) : attempt_once(c, t);
}

/* TCP lets a receive of nothing wait for the first byte. */
static long await_a_byte(struct connection *c, const struct transfer *t, const struct transfer_kind *kind)
{
    char byte;
    struct transfer peek = {&(struct iovec){&byte, 1}, 1, t->flags | MSG_PEEK, .left = 1, .fd = t->fd,
                            .closes = t->closes};
    long result = transfer_run(c, &peek, kind);
    return result > 0 ? 0 : result;
}

/* Then the call must not block in the kernel, where a move could not reach it. */
static bool may_move_meanwhile(const struct connection *c, const struct transfer *t)
{
    if (c->stream.blocking.was_turned_off || t->flags & MSG_DONTWAIT)
        return false;
    return c->policy.silent || (t->flags & MSG_WAITALL && transfer_is_bulk(t));
}

long connection_receive(struct connection *c, struct transfer *t)
{
    static const struct transfer_kind receiving = {false, attempt};
    if (t->flags & MSG_ERRQUEUE)
        return STREAM_PASS;
    connection_claim_for(c, READING);
    if (t->flags & ~SERVED_FLAGS)
        return_for_good(c, stream_because(&c->stream, REASON_UNUSUAL_CALL,
                                          (t->flags & MSG_OOB) ? "recv with MSG_OOB" : "recv with unusual flags"));
    if (UNLIKELY(c->stream.flow.expired_unread_limit) && flow_reader_waits_unseen(&c->stream, c->mode == MODE_MANAGED))
        return_for_good(c, REASON_UNSEEN_IO);
    transfer_measure(t);
    bool in_pieces = c->stream.error || (c->mode == MODE_PLAIN && may_move_meanwhile(c, t));
    if (!in_pieces && plain_enter(&t->ticket, c, &c->stream.in))
        return STREAM_PASS;
    if (UNLIKELY(c->policy.silent))
        move_silent_connections();
    return t->left ? transfer_run(c, t, &receiving) : await_a_byte(c, t, &receiving);
}

static size_t unread_locked(struct stream *s)
{
    uint64_t limit;
    step_if(s, needs_step(s, true));
    enum route route = stream_receive_route(s, &limit);
    if (route == ROUTE_RING)
        return s->channel->path->peek(s->channel, NULL, SIZE_MAX, 0);
    if (route == ROUTE_FROZEN_RING)
        return least(limit, s->channel->in_ring.size);
    size_t queued = route == ROUTE_TCP ? tcp_unread(s->fd) : 0;
    return queued < limit ? queued : limit + beyond_start(s);
}

long connection_unread(struct connection *c)
{
    connection_claim_for(c, READING);
    if (c->mode != MODE_MANAGED)
        return -1;
    deferral_enter();
    lock_take(&c->stream.in.lock);
    size_t count = unread_locked(&c->stream);
    note_shown(&c->stream, count);
    lock_drop(&c->stream.in.lock);
    deferral_leave();
    return (long)count;
}

int connection_inq(struct connection *c)
{
    long unread = connection_unread(c);
    if (unread < 0)
        unread = (long)tcp_unread(c->stream.fd);
    return unread || c->stream.in.fast ? (int)unread : !!(sys_poll_now(c->stream.fd, POLLRDHUP) & POLLRDHUP);
}
