#include "sdp_core/poll/readiness.h"

#include "sdp_core/io/data_calls.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/flow_monitor.h"

enum { READ_EVENTS = READABLE | POLLPRI | POLLRDBAND | POLLRDHUP, WRITE_EVENTS = WRITABLE | POLLWRBAND };

static void lock_up_to_date(struct connection *c, struct lock *lock)
{
    lock_take(lock);
    if (UNLIKELY(drive_peer_changed(c))) {
        lock_drop(lock);
        drive_step(c);
        lock_take(lock);
    }
}

/* Under either lock. */
static void describe_socket(const struct connection *c, struct readiness *r)
{
    const struct channel *channel = c->channel;
    r->fd = c->fd;
    r->doorbell = channel && channel->doorbell && !c->machine.fenced ? *channel->doorbell : -1;
    if (!channel || c->tcp_ended)
        r->kernel |= ALWAYS_REPORTED;
}

static inline void check_ring(struct channel *channel, unsigned flags, struct readiness *r)
{
    if (flags & READINESS_ARM)
        channel->path->arm_reader(channel);
    size_t count = channel->path->readable(channel);
    if (flags & READINESS_READ_STAMP && count)
        r->stamp = channel->path->stamp(channel);
    if (flags & READINESS_STAMP_ALWAYS || (flags & READINESS_STAMP_IF_EMPTY && !count))
        channel->path->request_stamp(channel, count);
    r->ready |= count ? READABLE : 0U;
    r->arrivals = channel->in.consumed + count;
    r->on_ring = true;
}

static void check_incoming(struct connection *c, unsigned flags, struct readiness *r)
{
    struct channel *channel = c->channel;
    uint64_t limit;
    enum route route = ROUTE_RING;
    if (!atomic_load_explicit(&c->in.fast, memory_order_relaxed))
        route = stream_receive_route(c, &limit);
    if (route == ROUTE_RING) {
        check_ring(channel, flags, r);
        r->kernel |= c->tcp_broken ? POLLRDHUP : 0U;
    } else if (route == ROUTE_FROZEN_RING) {
        r->ready |= READABLE;
        r->arrivals = channel->in.consumed + limit;
        r->kernel |= POLLRDHUP;
    } else if (route == ROUTE_TCP) {
        r->kernel |= READ_EVENTS | ALWAYS_REPORTED;
    }
    if (UNLIKELY(c->shut_wanted & SHUT_READING))
        r->ready |= READABLE | POLLRDHUP | (c->writing_is_shut ? POLLHUP : 0U);
}

static void check_outgoing(struct connection *c, bool arm, struct readiness *r)
{
    struct channel *channel = c->channel;
    enum route route = stream_send_route(c);
    /* As with TCP, a third of the buffer must be free. */
    size_t enough = channel ? channel->window / 3 : SMALL_SEND;
    if (c->shut_wanted & SHUT_WRITING) {
        r->ready |= WRITABLE;
    } else if (route == ROUTE_TCP || (!channel && stream_room(c) >= enough)) {
        r->kernel |= WRITE_EVENTS | ALWAYS_REPORTED;
    } else if (route != ROUTE_WAIT && channel) {
        if (route == ROUTE_RING && stream_room(c) < enough) {
            if (arm)
                channel->path->arm_writer(channel, channel->out.end + enough - channel->window);
            channel->path->collect_credit(channel);
            r->on_ring = true;
            if (!c->writer_is_blocked && stream_room(c) < enough)
                flow_note_blocked_writer(c);
        }
        r->ready |= stream_room(c) >= enough ? WRITABLE : 0U;
    }
}

/* A dead peer's reset turns into an end of file once its ring is empty, and until then is none of the program's
 * business. */
static bool hides_reset(const struct connection *c)
{
    const struct machine *m = &c->machine;
    return c->tcp_broken && c->channel && m->reader >= READER_FAST && m->reader != READER_DONE && m->peer.complete &&
           !m->peer_left_unread;
}

void readiness_of(struct connection *c, unsigned wanted, unsigned flags, struct readiness *r)
{
    *r = (struct readiness){0};
    bool hides = false;
    if (UNLIKELY(c->dialling || c->awaits_owner)) {
        r->doorbell = -1;
        return;
    }
    if (wanted & WRITE_EVENTS) {
        lock_up_to_date(c, &c->out.lock);
        check_outgoing(c, flags & READINESS_ARM, r);
        describe_socket(c, r);
        hides = hides_reset(c);
        lock_drop(&c->out.lock);
    }
    if (wanted & READ_EVENTS || !(wanted & WRITE_EVENTS)) {
        lock_up_to_date(c, &c->in.lock);
        check_incoming(c, wanted & READABLE ? flags : 0, r);
        c->input_was_seen |= !!(wanted & r->ready & READABLE);
        describe_socket(c, r);
        hides = hides_reset(c);
        lock_drop(&c->in.lock);
    }
    if (UNLIKELY(hides)) {
        r->ready |= r->kernel & (READABLE | WRITABLE | POLLRDHUP);
        r->kernel = 0;
    } else if (UNLIKELY(c->error)) {
        r->ready |= READABLE | WRITABLE | POLLRDHUP | ALWAYS_REPORTED;
    }
    r->ready &= wanted | ALWAYS_REPORTED;
    r->kernel &= wanted | ALWAYS_REPORTED;
}

void readiness_of_ring(struct connection *c, unsigned flags, struct readiness *r)
{
    *r = (struct readiness){0};
    lock_take(&c->in.lock);
    if (atomic_load_explicit(&c->in.fast, memory_order_relaxed))
        check_ring(c->channel, flags, r);
    lock_drop(&c->in.lock);
}

void readiness_answer(struct connection *c)
{
    lock_take(&c->in.lock);
    if (c->channel && c->channel->doorbell)
        c->channel->path->answer(c->channel);
    lock_drop(&c->in.lock);
    connection_wake(c);
}
