/* Sending on a connection that is moved, or about to be. */
#include "sdp_core/base/pool.h"
#include "sdp_core/connection/claim.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/io/from_pipe.h"
#include "sdp_core/io/transfer.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/flow_monitor.h"
#include "sdp_core/stream/paths.h"
#include "sdp_core/stream/route.h"

enum {
    PIECE = 32 << 10, /* the reader copies one while we copy the next, and both stay in cache */
    TCP_PIECE = 1 << 20,
    SENDS_BEFORE_PAUSE = 64, /* a kibibyte counts as one more */
    KIBIBYTE = 1 << 10,
    SERVED_FLAGS = MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE | MSG_EOR | MSG_DONTROUTE | MSG_CONFIRM | MSG_WAITALL,
};

/* Copies up to `count` bytes. False if it met a null pointer. */
static bool copy_in(struct transfer *t, const struct ring *ring, uint64_t *end, size_t count)
{
    if (UNLIKELY(t->pipe))
        return from_pipe_to_ring(t, ring, end, count);
    while (count && t->left) {
        struct iovec part = transfer_next(t);
        size_t step = least(part.iov_len, count);
        if (!part.iov_base)
            return false;
        ring_write(ring, *end, part.iov_base, step);
        *end += step;
        count -= step;
        transfer_advance(t, step);
    }
    return true;
}

static bool send_zcopy(struct channel *channel, struct transfer *t)
{
    struct iovec part = transfer_next(t);
    if (!part.iov_base)
        return false;
    size_t zero_copied = channel->path->send_zcopy(channel, part.iov_base, part.iov_len);
    transfer_advance(t, zero_copied);
    return zero_copied;
}

/* After an idle time nothing has looked at the descriptor, which the program may have closed unseen. */
static bool arm_linger(struct stream *s)
{
    if (!stream_has_socket(s))
        return false;
    machine_before_send(&s->machine);
    work_schedule_within(&s->flow.work, CLOCKS_DELAY);
    return true;
}

static long send_to_ring(struct stream *s, struct transfer *t, bool held)
{
    struct channel *channel = s->channel;
    if (UNLIKELY(!s->machine.linger_armed) && !arm_linger(s))
        return -EBADF;
    if (UNLIKELY(!s->out.fast))
        drive_open_sending_lane(s);
    if (!held && t->allows_zcopy && channel->path->send_zcopy && send_zcopy(channel, t))
        return 0;
    if (!held && stream_room(s) < least(t->left, PIECE))
        channel->path->collect_credit(channel);
    size_t room = stream_room(s);
    if (!room) {
        if (!s->writer_is_blocked)
            flow_note_blocked_writer(s);
        return -EAGAIN;
    }
    atomic_store_explicit(&s->writer_is_blocked, false, memory_order_relaxed);
    uint64_t from = channel->out.end;
    bool whole = copy_in(t, &channel->out_ring, &channel->out.end, least(room, PIECE));
    if (!held && channel->out.end != from)
        channel->path->publish(channel, from);
    return whole ? 0 : -EFAULT;
}

static long send_to_tcp(struct connection *c, struct transfer *t, bool *busy)
{
    size_t asked = TCP_PIECE;
    int flags = t->flags | (t->done ? MSG_NOSIGNAL : 0) | (t->left > TCP_PIECE ? MSG_MORE : 0);
    long sent =
        t->pipe ? from_pipe_to_tcp(t, c->stream.fd, &asked) : transfer_by_tcp(t, true, c->stream.fd, flags, &asked);
    if (sent < 0)
        return transfer_fail(&c->stream, t, sent);
    *busy |= plain_count(c, &c->stream.out, (size_t)sent);
    return (size_t)sent < asked ? -EAGAIN : 0;
}

static bool peer_has_closed(const struct stream *s)
{
    const struct path *path = path_of(TRANSPORT_SHM);
    return path->peer_has_closed(&s->rendezvous);
}

static long send_early(struct connection *c, struct transfer *t, bool *busy)
{
    unsigned events = sys_poll_now(c->stream.fd, POLLOUT | POLLRDHUP);
    if (events & (POLLERR | POLLHUP | POLLNVAL) || (events & POLLRDHUP && peer_has_closed(&c->stream)) ||
        (c->stream.writing_is_shut && !c->stream.early_count))
        return send_to_tcp(c, t, busy); /* for the error */
    if (!(events & POLLOUT) || !stream_room(&c->stream))
        return -EAGAIN;
    if (!c->stream.early && !(c->stream.early = pages_take(EARLY_SIZE)))
        return -ENOMEM;
    overrides_set_linger_zero(&c->stream.overrides, c->stream.fd, true);
    uint64_t end = c->stream.early_count;
    bool whole = copy_in(t, &(struct ring){c->stream.early, EARLY_SIZE}, &end, stream_room(&c->stream));
    c->stream.early_count = end;
    return whole ? 0 : -EFAULT;
}

static long refuse_after_shutdown(const struct transfer *t)
{
    if (!t->done && !(t->flags & MSG_NOSIGNAL))
        SYS(tgkill, SYS(getpid), SYS(gettid), SIGPIPE);
    return -EPIPE;
}

static long send_piece(struct connection *c, struct transfer *t, bool *busy)
{
    if (UNLIKELY(c->stream.error)) {
        int error = t->done ? EPIPE : atomic_exchange(&c->stream.error, 0);
        return error == EPIPE ? refuse_after_shutdown(t) : -error;
    }
    if (UNLIKELY(c->stream.shut_wanted & SHUT_WRITING))
        return refuse_after_shutdown(t);
    enum route route = stream_send_route(&c->stream);
    if (route == ROUTE_TCP)
        return send_to_tcp(c, t, busy);
    if (!t->left)
        return 0;
    if (route == ROUTE_WAIT)
        return -EAGAIN;
    if (!c->stream.channel)
        return send_early(c, t, busy);
    if (UNLIKELY(!holders_begin_use(&c->stream.holders))) {
        channel_peer_changed(c->stream.channel);
        return 0;
    }
    long result = send_to_ring(&c->stream, t, route == ROUTE_HELD);
    if (UNLIKELY(c->stream.machine.fenced)) /* the resend may have been waiting for something to send */
        work_schedule(&c->stream.work);
    holders_end_use(&c->stream.holders, &c->stream.machine);
    return result;
}

static bool waits_to_start(const struct stream *s)
{
    return s->channel && s->machine.writer == WRITER_TCP && s->machine.peer.controls & CONTROL_READY;
}

/* A writer starts when TCP's queue is empty. Between two requests it is; a stream has to pause for that, which it does
 * right after a send, when the program expects nothing of the next one. */
static void try_to_start(struct stream *s, size_t sent)
{
    stream_lock(s);
    s->sends_behind_backlog += sent ? 1 + (unsigned)(sent / KIBIBYTE) : 0;
    s->machine.may_pause = sent && s->sends_behind_backlog >= SENDS_BEFORE_PAUSE;
    drive_step_locked(s);
    s->machine.may_pause = false;
    stream_unlock(s);
}

static long attempt(struct connection *c, struct transfer *t)
{
    long result;
    size_t before = t->done;
    do {
        bool busy = false;
        t->allows_zcopy = transfer_allows_zcopy(c, t, true);
        size_t done = t->done;
        transfer_lock(c, &c->stream.out, t);
        if (UNLIKELY(drive_peer_changed(&c->stream) || waits_to_start(&c->stream))) {
            lock_drop(&c->stream.out.lock);
            drive_step(&c->stream);
            lock_take(&c->stream.out.lock);
        }
        /* One hold of the lock keeps a send whole among other threads', as far as TCP does. */
        do
            result = send_piece(c, t, &busy);
        while (!result && t->left && !busy && !drive_peer_changed(&c->stream) && !waits_to_start(&c->stream));
        bool starts = waits_to_start(&c->stream);
        lock_drop(&c->stream.out.lock);
        if (UNLIKELY(starts))
            try_to_start(&c->stream, t->done - done);
        if (UNLIKELY(busy))
            move_consider(c);
    } while (!result && t->left);
    if (result == -EAGAIN && (t->done != before || !t->done) && c->mode == MODE_MANAGED) {
        c->stream.watchers.blocked_sends++; /* an edge-triggered waiter is now owed an event */
        watchers_wake(&c->stream.watchers);
    }
    return result;
}

long connection_send(struct connection *c, struct transfer *t)
{
    static const struct transfer_kind sending = {true, attempt};
    connection_claim_for(c, WRITING);
    if (t->flags & ~SERVED_FLAGS)
        return_for_good(c, stream_because(&c->stream, REASON_UNUSUAL_CALL,
                                          (t->flags & MSG_OOB) ? "send with MSG_OOB" : "send with unusual flags"));
    transfer_measure(t);
    bool in_pieces = c->stream.error || (c->mode == MODE_PLAIN && transfer_is_bulk(t));
    if (!in_pieces && plain_enter(&t->ticket, c, &c->stream.out))
        return STREAM_PASS;
    return transfer_run(c, t, &sending);
}
