#include "sdp_core/stream/drive.h"

#include <sys/epoll.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/io/data_calls.h"
#include "sdp_core/path/quick.h"
#include "sdp_core/stream/effects.h"
#include "sdp_core/stream/holders.h"

void drive_follow(struct connection *c, uint32_t events)
{
    if (events == c->followed_events)
        return;
    int operation = EPOLL_CTL_MOD;
    if (!events || !c->followed_events)
        operation = events ? EPOLL_CTL_ADD : EPOLL_CTL_DEL;
    work_schedule_on_events(&c->work, operation, c->fd, events);
    c->followed_events = events;
}

static void stop_machine(struct connection *c)
{
    c->machine.writer = WRITER_DONE;
    c->machine.reader = READER_DONE;
    c->machine.writer_deadline = c->machine.reader_deadline = NEVER;
    c->in.fast = c->out.fast = NULL;
    connection_wake(c);
}

static void fail(struct connection *c, enum reason reason)
{
    /* The peer must not take what TCP does next for a clean death. Nor for a resend, so its ring is left unfrozen. */
    if (c->channel && c->channel->path->resent)
        c->channel->path->resent(c->channel);
    c->machine.failure = reason;
    stream_drop_early(c);
    c->tcp_ended = c->tcp_broken = true;
    c->shut_wanted = 0;
    stop_machine(c);
}

void drive_lose_socket(struct connection *c)
{
    c->fd = -1;
    c->followed_events = 0;
    c->overrides = (struct overrides){0};
    c->returning = REASON_UNSEEN_IO;
    fail(c, REASON_UNSEEN_IO);
}

void drive_reset(struct connection *c, enum reason reason)
{
    if (!connection_has_socket(c)) {
        drive_lose_socket(c);
        return;
    }
    fail(c, reason);
    if (!tcp_abort(c->fd))
        c->error = ECONNRESET;
    options_restore_send_buffer(c);
    options_set_linger_zero(c, false);
    connection_log(c, LOG_AT_ERROR, "reset", reason);
    connection_wake(c);
}

/* A forked child is returning the stream in our place. */
static void yield_to_child(struct connection *c)
{
    c->awaits_owner = atomic_fetch_and(c->share_word, ~(uint32_t)HOLDERS_TAKEN) & HOLDERS_OWNED;
    c->children_have_channel = false;
    c->overrides.linger_armed = c->machine.linger_armed = false;
    c->machine.cause = REASON_SHARED;
    c->machine.fenced = true;
    stop_machine(c);
    work_schedule(&c->work);
}

void drive_shut_down(struct connection *c)
{
    if (c->awaits_owner)
        return;
    if (c->shut_wanted & SHUT_WRITING && !c->early_count && (!c->channel || c->machine.writer == WRITER_DONE)) {
        SYS(shutdown, c->fd, SHUT_WR);
        c->shut_wanted &= ~(unsigned)SHUT_WRITING;
    }
    /* Once both are shut the kernel answers arriving bytes with a reset, so the resend must be in first. */
    if (c->shut_wanted & SHUT_READING && (!c->channel || c->machine.reader == READER_DONE)) {
        SYS(shutdown, c->fd, SHUT_RD);
        c->shut_wanted &= ~(unsigned)SHUT_READING;
    }
}

void drive_open_sending_lane(struct connection *c)
{
    const struct machine *m = &c->machine;
    bool is_open = machine_send_route(m) == ROUTE_RING && m->linger_armed && !c->children_have_channel;
    atomic_store_explicit(&c->out.fast, is_open ? c->channel : NULL, memory_order_relaxed);
}

static void open_receiving_lane(struct connection *c)
{
    uint64_t limit;
    bool is_open = machine_receive_route(&c->machine, &limit) == ROUTE_RING && !c->machine.fenced;
    atomic_store_explicit(&c->in.fast, is_open ? c->channel : NULL, memory_order_relaxed);
}

static uint32_t events_to_follow(const struct connection *c)
{
    const struct machine *m = &c->machine;
    bool expects_bytes = m->reader >= READER_FAST && m->reader != READER_DONE;
    return EPOLLRDHUP | (expects_bytes ? EPOLLIN : 0U) | (m->writer == WRITER_RESENDING ? EPOLLOUT : 0U);
}

/* All that waiters and the service thread care about. */
static unsigned visible_state(const struct connection *c)
{
    const struct machine *m = &c->machine;
    return (unsigned)m->writer << 12 | (unsigned)m->reader << 8 | c->shut_wanted << 6 | (unsigned)m->fenced << 5 |
           (unsigned)c->tcp_ended << 4 | (unsigned)c->tcp_broken << 3 | (unsigned)!m->cause << 2 |
           (unsigned)!c->in.fast << 1 | !m->failure;
}

void drive_step_locked(struct connection *c)
{
    struct machine *m = &c->machine;
    if (!c->channel || m->failure || m->cause == REASON_SHARED)
        return;
    if (!holders_begin_use(c)) {
        yield_to_child(c);
        return;
    }
    unsigned before = visible_state(c);
    uint64_t deadline = machine_deadline(m);
    m->return_in = c->returning;
    m->return_out = c->returning || c->writing_is_shut;
    machine_step(m, clock_now());
    /* Once the resend begins, whoever was given the socket may read it. */
    if (c->is_handed_over && machine_can_hand_over(m) && tcp_received(c->fd) != c->received_at_hand_over)
        machine_give_up_ring(m);
    if (m->failure) {
        drive_reset(c, m->failure);
    } else {
        drive_shut_down(c);
        open_receiving_lane(c);
        drive_open_sending_lane(c);
        drive_follow(c, events_to_follow(c));
    }
    holders_end_use(c);
    if (visible_state(c) != before)
        connection_wake(c);
    if (visible_state(c) != before || machine_deadline(m) < deadline)
        work_schedule(&c->work);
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
    c->machine.shares_cursor = !channel->path->crosses_hosts;
    c->channel = channel;
    options_size_window(c);
    if (channel->path->send_tiny)
        c->out.quick = channel->path->send_tiny;
    if (channel->path->receive_tiny)
        c->in.quick = channel->path->receive_tiny;
    c->writer_is_blocked = c->is_handed_over = false;
    c->sends_behind_backlog = 0;
    if (c->move_required && (c->early_count || !c->writing_is_shut)) {
        channel->out.start = channel->out.acked = c->out.tcp_bytes;
        channel->out.end = channel->out.start + c->early_count;
        if (c->early_count)
            ring_write(&channel->out_ring, channel->out.start, c->early, c->early_count);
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
    if (c->children_have_channel)
        *c->share_word &= ~(uint32_t)HOLDERS_STEADY;
    c->children_have_channel = false;
    c->blocking.known = false;
    drive_shut_down(c);
}

void channel_peer_changed(struct channel *channel)
{
    atomic_fetch_or(channel->signals, SIGNAL_PEER_CHANGED);
    work_schedule(&channel->connection->work);
}

void channel_wake(struct channel *channel)
{
    connection_wake(channel->connection);
}
