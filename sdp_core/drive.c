#include "sdp_core/drive.h"

#include <sys/epoll.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/effects.h"
#include "sdp_core/quick.h"
#include "sdp_core/stream.h"
#include "sdp_core/tcp.h"

/* How long bytes that the program could already see in the ring are waited for on TCP. */
#define CATCH_UP_TIME (500 * MILLISECOND)
/* No receive buffer is sure to hold more, so more are waited for only if the program has counted them. */
enum { CAUGHT_UP_BYTES = 32 << 10 };

void drive_follow(struct connection *c, uint32_t events)
{
    if (events == c->followed_events)
        return;
    int operation = EPOLL_CTL_MOD;
    if (!events || !c->followed_events)
        operation = events ? EPOLL_CTL_ADD : EPOLL_CTL_DEL;
    errand_follow(&c->errand, operation, c->fd, events);
    c->followed_events = events;
}

void drive_reset(struct connection *c, enum reason reason)
{
    struct channel *channel = c->channel;
    if (channel) {
        channel->path->fence(channel);
        if (channel->path->resent) /* or the peer would take the reset for a clean death */
            channel->path->resent(channel);
        c->machine.failure = reason;
        c->machine.writer = WRITER_DONE;
        c->machine.reader = READER_DONE;
        c->machine.writer_deadline = c->machine.reader_deadline = c->machine.marker_deadline = NEVER;
    }
    if (!tcp_abort(c->fd))
        c->error = ECONNRESET;
    stream_drop_early(c);
    options_restore_sending(c);
    c->in.fast = c->out.fast = NULL;
    c->tcp_ended = c->tcp_broken = true;
    c->shut_wanted = 0;
    c->catching_up = false;
    connection_log(c, LOG_AT_ERROR, "reset", reason);
    connection_wake(c);
}

void drive_shut_down(struct connection *c)
{
    if (c->shut_wanted & SHUT_WRITING && !c->early_count && (!c->channel || c->machine.writer == WRITER_DONE)) {
        SYS(shutdown, c->fd, SHUT_WR);
        c->shut_wanted &= ~(unsigned)SHUT_WRITING;
    }
    /* Once both are shut the kernel answers arriving bytes with a reset, so the resend must be in first. */
    if (c->shut_wanted & SHUT_READING && !c->catching_up && (!c->channel || c->machine.reader == READER_DONE)) {
        SYS(shutdown, c->fd, SHUT_RD);
        c->shut_wanted &= ~(unsigned)SHUT_READING;
    }
}

static bool is_catching_up(struct connection *c, uint64_t now)
{
    const struct machine *m = &c->machine;
    bool ring_is_left = m->reader > READER_FROZEN || (m->reader == READER_FROZEN && !m->fenced);
    if (!ring_is_left || m->news.arrived <= most(m->in->consumed, m->news.start))
        return false;
    if (!c->catch_up_deadline)
        c->catch_up_deadline = now + CATCH_UP_TIME;
    uint64_t awaited = least(m->news.arrived, most(m->in->consumed + CAUGHT_UP_BYTES, c->shown)) - m->in->consumed;
    if (m->reader == READER_DONE && (c->tcp_ended || tcp_unread(c->fd) >= awaited))
        c->catch_up_deadline = now;
    return now < c->catch_up_deadline;
}

/* A FIN has come in place of bytes that had reached the ring: the writer made a shutdown that it did not see. */
static bool is_cut_short(const struct connection *c)
{
    const struct machine *m = &c->machine;
    if (!c->tcp_ended || m->reader != READER_DONE || m->news.arrived <= most(m->in->consumed, m->news.start))
        return false;
    uint64_t received = tcp_received(c->fd), unread = tcp_unread(c->fd);
    return unread < m->news.arrived - m->in->consumed && received > c->in.tcp_bytes + unread;
}

static void open_fast_lanes(struct connection *c)
{
    const struct machine *m = &c->machine;
    uint64_t limit;
    bool reads_ring = machine_receive_route(m, &limit) == ROUTE_RING && !m->fenced;
    bool writes_ring = machine_send_route(m) == ROUTE_RING && !c->dormant;
    atomic_store_explicit(&c->in.fast, reads_ring ? c->channel : NULL, memory_order_relaxed);
    atomic_store_explicit(&c->out.fast, writes_ring ? c->channel : NULL, memory_order_relaxed);
}

static uint32_t events_to_follow(const struct connection *c)
{
    const struct machine *m = &c->machine;
    bool expects_bytes = c->catching_up || (m->reader >= READER_FAST && m->reader != READER_DONE);
    return EPOLLRDHUP | (expects_bytes ? EPOLLIN : 0U) | (m->writer == WRITER_RESENDING ? EPOLLOUT : 0U);
}

/* All that waiters and the service thread care about. */
static unsigned outlook(const struct connection *c)
{
    const struct machine *m = &c->machine;
    return (unsigned)m->writer << 12 | (unsigned)m->reader << 8 | c->shut_wanted << 6 | (unsigned)m->fenced << 5 |
           (unsigned)c->tcp_ended << 4 | (unsigned)c->tcp_broken << 3 | (unsigned)c->catching_up << 2 |
           (unsigned)!c->in.fast << 1 | !m->failure;
}

void drive_step_locked(struct connection *c)
{
    struct machine *m = &c->machine;
    if (!c->channel || m->failure)
        return;
    unsigned before = outlook(c);
    uint64_t deadline = machine_deadline(m), now = clock_now();
    m->return_in = c->returning;
    m->return_out = c->returning || c->writing_is_shut;
    machine_step(m, now);
    if (!m->failure && is_cut_short(c))
        m->failure = REASON_UNSEEN_IO;
    if (m->failure) {
        drive_reset(c, m->failure);
    } else {
        c->catching_up = is_catching_up(c, now);
        drive_shut_down(c);
        open_fast_lanes(c);
        drive_follow(c, events_to_follow(c));
    }
    if (outlook(c) != before)
        connection_wake(c);
    if (outlook(c) != before || machine_deadline(m) != deadline)
        errand_request(&c->errand);
}

void drive_step(struct connection *c)
{
    connection_lock(c);
    drive_step_locked(c);
    connection_unlock(c);
}

void drive_attach(struct connection *c, struct channel *channel)
{
    machine_init(&c->machine, &socket_effects, &channel->out, &channel->in, channel->secret);
    c->channel = channel;
    options_size_window(c);
    if (channel->path->send_tiny)
        c->out.quick = channel->path->send_tiny;
    if (channel->path->receive_tiny)
        c->in.quick = channel->path->receive_tiny;
    c->catch_up_deadline = c->shown = 0;
    c->dormant = c->may_hold_writer = false;
    options_keep_alive(c, channel->path->crosses_hosts);
    if (c->insisting && (c->early_count || !c->writing_is_shut)) {
        channel->out.start = channel->out.acked = c->out.tcp_bytes;
        channel->out.end = channel->out.start + c->early_count;
        if (c->early_count)
            ring_write(&channel->out_ring, channel->out.start, c->early, c->early_count);
        options_arm_linger(c);
        machine_hold(&c->machine, clock_now());
    }
    stream_drop_early(c);
}

void drive_detach(struct connection *c)
{
    drive_follow(c, 0);
    options_keep_alive(c, false);
    c->channel = NULL;
    c->out.quick = quick_send;
    c->in.quick = quick_receive;
    c->in.fast = c->out.fast = NULL;
    c->catching_up = false;
    c->blocking.known = false;
    drive_shut_down(c);
}

void channel_has_news(struct channel *channel)
{
    atomic_fetch_or(channel->signals, SIGNAL_NEWS);
    errand_request(&channel->connection->errand);
}

void channel_wake(struct channel *channel)
{
    connection_wake(channel->connection);
}
