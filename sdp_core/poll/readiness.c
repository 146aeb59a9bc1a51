#include "sdp_core/poll/readiness.h"

#include "sdp_core/path/quick.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/flow_monitor.h"
#include "sdp_core/stream/route.h"

enum { READ_EVENTS = READABLE | POLLPRI | POLLRDBAND | POLLRDHUP, WRITE_EVENTS = WRITABLE | POLLWRBAND };

static void lock_up_to_date(struct stream *s, struct lock *lock)
{
    lock_take(lock);
    if (UNLIKELY(drive_peer_changed(s))) {
        lock_drop(lock);
        drive_step(s);
        lock_take(lock);
    }
}

/* Under either lock. */
static void describe_socket(const struct stream *s, struct readiness *r)
{
    const struct channel *channel = s->channel;
    r->fd = s->fd;
    r->has_doorbells = channel && channel->path->lease_doorbell;
    /* Under `sdp` the service thread wakes us at the end: in the midst of our own reset, poll would miss its error. */
    if ((!channel && !s->move_required) || s->tcp_ended)
        r->kernel |= ALWAYS_REPORTED;
}

static unsigned lease_doorbell(struct channel *channel, struct alarm *alarm, struct readiness *r)
{
    if (!channel->path->lease_doorbell)
        return 0;
    unsigned doorbell = channel->path->lease_doorbell(channel, alarm);
    r->is_relayed |= !doorbell;
    return doorbell;
}

static inline void check_ring(struct channel *channel, unsigned flags, struct readiness *r)
{
    size_t count = channel->path->readable(channel);
    if (flags & READINESS_READ_STAMP && count)
        r->stamp = channel->path->stamp(channel);
    if (flags & READINESS_STAMP_ALWAYS || (flags & READINESS_STAMP_IF_EMPTY && !count))
        channel->path->request_stamp(channel, count);
    r->ready |= count ? READABLE : 0U;
    r->arrivals = channel->in.consumed + count;
    r->on_ring = true;
}

static void check_incoming(struct stream *s, unsigned flags, struct alarm *alarm, struct readiness *r)
{
    struct channel *channel = s->channel;
    uint64_t limit;
    enum route route = ROUTE_RING;
    if (!atomic_load_explicit(&s->in.fast, memory_order_relaxed))
        route = stream_receive_route(s, &limit);
    if (route == ROUTE_RING) {
        if (flags & READINESS_ARM)
            channel->path->arm_reader(channel, lease_doorbell(channel, alarm, r));
        check_ring(channel, flags, r);
        r->kernel |= s->tcp_broken ? POLLRDHUP : 0U;
    } else if (route == ROUTE_FROZEN_RING) {
        r->ready |= READABLE;
        r->arrivals = channel->in.consumed + limit;
        r->kernel |= POLLRDHUP;
    } else if (route == ROUTE_TCP) {
        r->kernel |= READ_EVENTS | ALWAYS_REPORTED;
    }
    if (UNLIKELY(s->shut_wanted & SHUT_READING))
        r->ready |= READABLE | POLLRDHUP | (s->writing_is_shut ? POLLHUP : 0U);
}

static void check_outgoing(struct stream *s, bool arm, struct alarm *alarm, struct readiness *r)
{
    struct channel *channel = s->channel;
    enum route route = stream_send_route(s);
    /* As with TCP, a third of the buffer must be free. */
    size_t enough = channel ? channel->window / 3 : SMALL_SEND;
    if (s->shut_wanted & SHUT_WRITING) {
        r->ready |= WRITABLE;
    } else if (route == ROUTE_TCP || (!channel && stream_room(s) >= enough)) {
        r->kernel |= WRITE_EVENTS | ALWAYS_REPORTED;
    } else if (route != ROUTE_WAIT && channel) {
        if (route == ROUTE_RING && stream_room(s) < enough) {
            if (arm)
                channel->path->arm_writer(channel, channel->out.end + enough - channel->window,
                                          lease_doorbell(channel, alarm, r));
            channel->path->collect_credit(channel);
            r->on_ring = true;
            if (!s->writer_is_blocked && stream_room(s) < enough)
                flow_note_blocked_writer(s);
        }
        r->ready |= stream_room(s) >= enough ? WRITABLE : 0U;
    }
}

/* A dead peer's reset turns into an end of file once its ring is empty, and until then is none of the program's
 * business. */
static bool hides_reset(const struct stream *s)
{
    const struct machine *m = &s->machine;
    return s->tcp_broken && s->channel && m->reader >= READER_FAST && m->reader != READER_DONE && m->peer.complete &&
           !m->peer_left_unread;
}

void readiness_of(struct stream *s, unsigned wanted, unsigned flags, struct alarm *alarm, struct readiness *r)
{
    *r = (struct readiness){0};
    bool hides = false;
    if (UNLIKELY(s->dialling || s->holders.awaits_owner))
        return;
    if (wanted & WRITE_EVENTS) {
        lock_up_to_date(s, &s->out.lock);
        check_outgoing(s, flags & READINESS_ARM, alarm, r);
        describe_socket(s, r);
        hides = hides_reset(s);
        lock_drop(&s->out.lock);
    }
    if (wanted & READ_EVENTS || !(wanted & WRITE_EVENTS)) {
        lock_up_to_date(s, &s->in.lock);
        check_incoming(s, wanted & READABLE ? flags : 0, alarm, r);
        if (wanted & (r->ready | r->kernel) & READABLE)
            atomic_store_explicit(&s->input_was_seen, true, memory_order_relaxed);
        describe_socket(s, r);
        hides = hides_reset(s);
        lock_drop(&s->in.lock);
    }
    if (UNLIKELY(hides)) {
        r->ready |= r->kernel & (READABLE | WRITABLE | POLLRDHUP);
        r->kernel = 0;
    } else if (UNLIKELY(s->error)) {
        r->ready |= READABLE | WRITABLE | POLLRDHUP | ALWAYS_REPORTED;
    }
    r->ready &= wanted | ALWAYS_REPORTED;
    r->kernel &= wanted | ALWAYS_REPORTED;
}

void readiness_of_ring(struct stream *s, unsigned flags, struct readiness *r)
{
    *r = (struct readiness){0};
    lock_take(&s->in.lock);
    if (atomic_load_explicit(&s->in.fast, memory_order_relaxed))
        check_ring(s->channel, flags, r);
    lock_drop(&s->in.lock);
}
