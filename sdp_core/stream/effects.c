#include "sdp_core/stream/effects.h"

#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/stream/stream.h"

static struct stream *stream_of(struct machine *machine)
{
    return CONTAINER_OF(machine, struct stream, machine);
}

static void send_control(struct machine *machine, enum control_message message, uint64_t offset)
{
    struct channel *channel = stream_of(machine)->channel;
    channel->path->send_control(channel, message, offset);
}

static void read_peer_state(struct machine *machine, struct peer_state *peer)
{
    struct channel *channel = stream_of(machine)->channel;
    channel->path->read_peer_state(channel, peer);
}

static void fence(struct machine *machine)
{
    struct channel *channel = stream_of(machine)->channel;
    channel->path->fence(channel);
}

static void publish(struct machine *machine)
{
    struct channel *channel = stream_of(machine)->channel;
    if (channel->out.end > channel->out.start)
        channel->path->publish(channel, channel->out.start);
}

/* A difference means I/O that we cannot see. Nothing is lost yet, so the connection only returns. */
static bool count_agrees(struct stream *s, struct direction *direction, uint64_t kernel_count)
{
    if (direction->count_is_stale)
        direction->tcp_bytes = kernel_count;
    direction->count_is_stale = false;
    if (direction->tcp_bytes == kernel_count)
        return true;
    s->returning = REASON_UNSEEN_IO;
    work_schedule(&s->work);
    return false;
}

static bool prepare_reader(struct machine *machine)
{
    struct stream *s = stream_of(machine);
    uint64_t count;
    if (s->holders.leaves & READING || !direction_is_quiet(&s->in) || s->watchers.kernel_registrations)
        return false;
    if (!tcp_read(s->fd, s->in.count_is_stale ? 0 : s->in.tcp_bytes, &count)) {
        if (!s->tcp_ended && tcp_phase(s->fd) == TCP_PHASE_OPEN) /* bytes kept coming; no event says when they pause */
            work_schedule(&s->work);
        return false;
    }
    if (!count_agrees(s, &s->in, count))
        return false;
    machine->in->consumed = count;
    return true;
}

static bool measure(const struct stream *s, struct backlog *backlog)
{
    return tcp_written(s->fd, s->rendezvous.role == ROLE_CLIENT, backlog);
}

static bool measure_backlog(struct machine *machine, struct backlog *backlog)
{
    struct stream *s = stream_of(machine);
    return !(s->holders.leaves & WRITING) && direction_is_quiet(&s->out) && !s->watchers.kernel_registrations &&
           measure(s, backlog) && count_agrees(s, &s->out, backlog->written);
}

static bool was_bypassed(struct machine *machine)
{
    struct backlog backlog;
    return measure(stream_of(machine), &backlog) && backlog.written != machine->out->start;
}

static bool may_send_marker(struct machine *machine)
{
    struct backlog backlog;
    return measure(stream_of(machine), &backlog) && backlog.written == machine->out->start;
}

static void set_linger_zero(struct machine *machine, bool armed)
{
    struct stream *s = stream_of(machine);
    overrides_set_linger_zero(&s->overrides, s->fd, armed);
}

static bool confirm_delivery(struct machine *machine)
{
    struct channel *channel = stream_of(machine)->channel;
    return channel->path->confirm_delivery(channel);
}

static void release_writer(struct machine *machine)
{
    struct stream *s = stream_of(machine);
    if (s->channel->path->resent)
        s->channel->path->resent(s->channel);
    overrides_restore_send_buffer(&s->overrides, s->fd);
}

static bool peek_tcp(struct machine *machine, struct tcp_peek *seen, bool at_bytes)
{
    struct stream *s = stream_of(machine);
    if (!stream_has_socket(s))
        return false;
    unsigned events = sys_poll_now(s->fd, POLLIN | POLLRDHUP);
    s->tcp_broken |= !!(events & POLLERR);
    /* A hang-up before our own FIN is a reset whose error someone has already taken. */
    s->tcp_broken |= events & POLLHUP && (!s->writing_is_shut || s->shut_wanted & SHUT_WRITING);
    s->tcp_ended |= s->tcp_broken || events & POLLRDHUP;
    if (s->tcp_ended)
        stream_note_end(s);
    seen->broken = s->tcp_broken;
    seen->queued = at_bytes && events & POLLIN ? tcp_unread(s->fd) : 0;
    /* POLLRDHUP comes with a reset too; only the count of bytes shows a FIN before it. */
    seen->fin = seen->broken ? tcp_received(s->fd) == s->in.tcp_bytes + seen->queued + 1 : events & POLLRDHUP;
    /* Peeking at an empty queue would take the error that the program must get. */
    if (seen->queued >= MARKER_SIZE && machine->reader != READER_REJOINING)
        SYS(recvfrom, s->fd, seen->bytes, sizeof seen->bytes, MSG_PEEK | MSG_DONTWAIT);
    return true;
}

/* The program can close the socket unseen, and get another under its number, at any moment of the service thread's
 * step. So that thread moves bytes only through a duplicate that it has checked. */
static long transfer_bytes(struct stream *s, long call, const void *bytes, size_t count, int flags)
{
    int copy = -1;
    long result = -ENOBUFS;
    if (!service_is_this_thread() || !own_fd_copy(&copy, s->fd) || tcp_cookie(copy) == s->cookie)
        result = sys_call(call, copy < 0 ? s->fd : copy, (long)bytes, (long)count, flags | MSG_DONTWAIT, 0, 0);
    else
        work_schedule(&s->work);
    own_fd_close(&copy);
    return result;
}

static size_t discard(struct machine *machine, size_t count)
{
    struct stream *s = stream_of(machine);
    long removed = transfer_bytes(s, SYS_recvfrom, NULL, count, MSG_TRUNC);
    if (removed <= 0)
        return 0;
    s->in.tcp_bytes += (uint64_t)removed;
    return (size_t)removed;
}

static long resend(struct machine *machine, const uint8_t *marker, uint64_t offset, size_t count)
{
    struct stream *s = stream_of(machine);
    const struct ring *ring = &s->channel->out_ring;
    const void *bytes = marker;
    if (s->tcp_broken || sys_poll_now(s->fd, 0) & POLLERR) /* a send would take the error from the program */
        return RESEND_FAILED;
    if (!marker) {
        bytes = ring->bytes + ring_index(ring, offset);
        count = ring_run(ring, offset, count);
    }
    long sent;
    do
        sent = transfer_bytes(s, SYS_sendto, bytes, count, MSG_NOSIGNAL);
    while (sent == -EAGAIN && overrides_raise_send_buffer(&s->overrides, s->fd));
    if (sent > 0) {
        s->out.tcp_bytes += (uint64_t)sent;
        return sent;
    }
    if (sent == -EAGAIN || sent == -ENOMEM || sent == -ENOBUFS)
        return RESEND_BLOCKED;
    if (sent != -EPIPE || sys_poll_now(s->fd, 0) & POLLHUP)
        s->error = (int)-sent;
    else
        machine->failure = REASON_UNSEEN_IO; /* a shutdown that we did not see has cut the stream short */
    s->tcp_ended = s->tcp_broken = true;
    return RESEND_FAILED;
}

static void forgive_reset(struct machine *machine)
{
    struct stream *s = stream_of(machine);
    sys_option(s->fd, SOL_SOCKET, SO_ERROR, 0);
    s->error = 0;
}

static bool refill(struct machine *machine)
{
    struct stream *s = stream_of(machine);
    const struct ring *ring = &s->channel->in_ring;
    uint64_t queued = tcp_unread(s->fd), from = machine->in->consumed + queued;
    size_t count = machine->peer.arrived - from, run = ring_run(ring, from, count);
    if (from < machine->in->start || count > ring->size)
        return false;
    return tcp_refill(s->fd, queued,
                      (struct iovec[]){{ring->bytes + ring_index(ring, from), run}, {ring->bytes, count - run}});
}

const struct effects socket_effects = {
    .send_control = send_control,
    .read_peer_state = read_peer_state,
    .fence = fence,
    .publish = publish,
    .prepare_reader = prepare_reader,
    .measure_backlog = measure_backlog,
    .was_bypassed = was_bypassed,
    .may_send_marker = may_send_marker,
    .set_linger_zero = set_linger_zero,
    .confirm_delivery = confirm_delivery,
    .release_writer = release_writer,
    .peek_tcp = peek_tcp,
    .discard = discard,
    .resend = resend,
    .forgive_reset = forgive_reset,
    .refill = refill,
};
