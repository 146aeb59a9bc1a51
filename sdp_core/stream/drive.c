#include "sdp_core/stream/drive.h"

#include <sys/epoll.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/base/text_file.h"
#include "sdp_core/base/totals.h"
#include "sdp_core/path/quick.h"
#include "sdp_core/stream/effects.h"
#include "sdp_core/stream/holders.h"

enum { DEFAULT_WMEM_MAX = 212992 };

void drive_follow(struct stream *s, uint32_t events)
{
    if (events == s->followed_events)
        return;
    int operation = EPOLL_CTL_MOD;
    if (!events || !s->followed_events)
        operation = events ? EPOLL_CTL_ADD : EPOLL_CTL_DEL;
    work_schedule_on_events(&s->work, operation, s->fd, events);
    s->followed_events = events;
}

static void stop_machine(struct stream *s)
{
    s->machine.writer = WRITER_DONE;
    s->machine.reader = READER_DONE;
    s->machine.writer_deadline = s->machine.reader_deadline = NEVER;
    s->in.fast = s->out.fast = NULL;
    watchers_wake(&s->watchers);
}

static void fail(struct stream *s, enum reason reason)
{
    /* The peer must not take what TCP does next for a clean death. Nor for a resend, so its ring is left unfrozen. */
    if (s->channel && s->channel->path->resent)
        s->channel->path->resent(s->channel);
    s->machine.failure = reason;
    stream_drop_early(s);
    s->tcp_ended = s->tcp_broken = true;
    s->shut_wanted = 0;
    stop_machine(s);
}

void drive_lose_socket(struct stream *s)
{
    s->fd = -1;
    s->followed_events = 0;
    s->overrides = (struct overrides){0};
    s->returning = REASON_UNSEEN_IO;
    fail(s, REASON_UNSEEN_IO);
}

void drive_reset(struct stream *s, enum reason reason)
{
    if (!stream_has_socket(s)) {
        drive_lose_socket(s);
        return;
    }
    fail(s, reason);
    if (!tcp_abort(s->fd))
        s->error = ECONNRESET;
    overrides_restore_send_buffer(&s->overrides, s->fd);
    overrides_set_linger_zero(&s->overrides, s->fd, false);
    TOTALS_ADD(resets[reason], 1);
    stream_log(s, LOG_AT_ERROR, "reset", reason);
    watchers_wake(&s->watchers);
}

/* A forked child is returning the stream in our place. */
static void yield_to_child(struct stream *s)
{
    s->holders.awaits_owner = atomic_fetch_and(&s->holders.record->word, ~(uint32_t)HOLDERS_TAKEN) & HOLDERS_OWNED;
    s->holders.children_have_channel = false;
    s->overrides.linger_armed = s->machine.linger_armed = false;
    s->machine.cause = REASON_SHARED;
    s->machine.fenced = true;
    s->blocking.known = 0;
    stop_machine(s);
    work_schedule(&s->work);
}

void drive_shut_down(struct stream *s)
{
    if (s->holders.awaits_owner)
        return;
    if (s->shut_wanted & SHUT_WRITING && !s->early_count && (!s->channel || s->machine.writer == WRITER_DONE)) {
        SYS(shutdown, s->fd, SHUT_WR);
        s->shut_wanted &= ~(unsigned)SHUT_WRITING;
    }
    /* Once both are shut the kernel answers arriving bytes with a reset, so the resend must be in first. And
     * until the kernel has both, it is we who report the hang-up. */
    if (s->shut_wanted == SHUT_READING && (!s->channel || s->machine.reader == READER_DONE)) {
        SYS(shutdown, s->fd, SHUT_RD);
        s->shut_wanted &= ~(unsigned)SHUT_READING;
    }
}

void drive_open_sending_lane(struct stream *s)
{
    const struct machine *m = &s->machine;
    bool is_open = machine_send_route(m) == ROUTE_RING && m->linger_armed && !s->holders.children_have_channel;
    atomic_store_explicit(&s->out.fast, is_open ? s->channel : NULL, memory_order_relaxed);
}

static void open_receiving_lane(struct stream *s)
{
    uint64_t limit;
    bool is_open = machine_receive_route(&s->machine, &limit) == ROUTE_RING && !s->machine.fenced;
    atomic_store_explicit(&s->in.fast, is_open ? s->channel : NULL, memory_order_relaxed);
}

static uint32_t events_to_follow(const struct stream *s)
{
    const struct machine *m = &s->machine;
    bool expects_bytes = m->reader >= READER_FAST && m->reader != READER_DONE;
    return EPOLLRDHUP | (expects_bytes ? EPOLLIN : 0U) | (m->writer == WRITER_RESENDING ? EPOLLOUT : 0U);
}

/* All that waiters and the service thread care about. */
static unsigned visible_state(const struct stream *s)
{
    const struct machine *m = &s->machine;
    return (unsigned)m->writer << 12 | (unsigned)m->reader << 8 | s->shut_wanted << 6 | (unsigned)m->fenced << 5 |
           (unsigned)s->tcp_ended << 4 | (unsigned)s->tcp_broken << 3 | (unsigned)!m->cause << 2 |
           (unsigned)!s->in.fast << 1 | !m->failure;
}

bool drive_advance(struct stream *s)
{
    struct machine *m = &s->machine;
    if (!s->channel || m->failure || m->cause == REASON_SHARED)
        return false;
    if (!holders_begin_use(&s->holders)) {
        yield_to_child(s);
        return false;
    }
    unsigned before = visible_state(s);
    uint64_t deadline = machine_deadline(m);
    m->return_in = s->returning;
    m->return_out = s->returning || s->writing_is_shut;
    machine_step(m, clock_now());
    /* Once the resend begins, whoever was given the socket may read it. */
    if (s->is_handed_over && machine_can_hand_over(m) && tcp_received(s->fd) != s->received_at_hand_over)
        machine_give_up_ring(m);
    if (m->failure) {
        drive_reset(s, m->failure);
    } else {
        drive_shut_down(s);
        open_receiving_lane(s);
        drive_open_sending_lane(s);
        drive_follow(s, machine_finished(m) ? 0 : events_to_follow(s));
    }
    holders_end_use(&s->holders, &s->machine);
    if (visible_state(s) != before)
        watchers_wake(&s->watchers);
    return visible_state(s) != before || machine_deadline(m) < deadline;
}

void drive_step_locked(struct stream *s)
{
    if (!drive_advance(s))
        return;
    /* While a move goes well the service thread has only clocks to start, which is not worth waking it for. Nor is a
     * channel that the peer has finished with, as the program is likely to close the socket next. */
    const struct machine *m = &s->machine;
    if (!s->returning && (machine_is_calm(m) ? !s->tcp_ended : machine_finished(m) && !m->failure))
        work_schedule_within(&s->work, CLOCKS_DELAY);
    else
        work_schedule(&s->work);
}

void drive_step(struct stream *s)
{
    stream_lock(s);
    drive_step_locked(s);
    stream_unlock(s);
}

void drive_suspect_reset_locked(struct stream *s)
{
    if (s->channel && !s->tcp_broken && !s->writing_is_shut)
        channel_peer_changed(s->channel);
}

void drive_suspect_reset(struct stream *s)
{
    lock_take(&s->out.lock);
    drive_suspect_reset_locked(s);
    lock_drop(&s->out.lock);
}

size_t drive_resend_capacity(void)
{
    static size_t capacity;
    if (!capacity) {
        /* The kernel doubles the limit, and on Ethernet spends up to a third of that on overhead. */
        size_t limit = (size_t)text_file_number("/proc/sys/net/core/wmem_max", DEFAULT_WMEM_MAX);
        capacity = most(limit + limit / 4, LEAST_WINDOW);
    }
    return capacity;
}

void drive_size_window(struct stream *s)
{
    size_t window = least(s->channel->out_ring.size, drive_resend_capacity());
    s->channel->window = s->send_buffer ? least(window, most(s->send_buffer, LEAST_WINDOW)) : window;
}

void drive_attach(struct stream *s, struct channel *channel)
{
    machine_init(&s->machine, &socket_effects, &channel->out, &channel->in, channel->secret);
    s->machine.shares_cursor = !channel->path->crosses_hosts;
    s->channel = channel;
    overrides_note_cork(&s->overrides, s->fd, true);
    drive_size_window(s);
    if (channel->path->send_tiny)
        s->out.quick = channel->path->send_tiny;
    if (channel->path->receive_tiny)
        s->in.quick = channel->path->receive_tiny;
    s->writer_is_blocked = s->is_handed_over = false;
    s->sends_behind_backlog = 0;
    if (s->move_required && (s->early_count || !s->writing_is_shut)) {
        channel->out.start = channel->out.acked = s->out.tcp_bytes;
        channel->out.end = channel->out.start + s->early_count;
        if (s->early_count)
            ring_write(&channel->out_ring, channel->out.start, s->early, s->early_count);
        machine_hold(&s->machine, clock_now());
    }
    stream_drop_early(s);
}

void drive_detach(struct stream *s)
{
    drive_follow(s, 0);
    overrides_keep_alive(&s->overrides, s->fd, false);
    overrides_note_cork(&s->overrides, s->fd, false);
    s->channel = NULL;
    s->out.quick = quick_send;
    s->in.quick = quick_receive;
    s->in.fast = s->out.fast = NULL;
    if (s->holders.children_have_channel)
        s->holders.record->word &= ~(uint32_t)HOLDERS_STEADY;
    s->holders.children_have_channel = false;
    s->blocking.known = 0;
    drive_shut_down(s);
}
