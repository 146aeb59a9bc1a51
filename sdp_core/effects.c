#include "sdp_core/effects.h"

#include "sdp_core/plain.h"
#include "sdp_core/tcp.h"

static struct connection *connection_of(struct machine *machine)
{
    return CONTAINER_OF(machine, struct connection, machine);
}

static void say(struct machine *machine, enum word word, uint64_t offset)
{
    struct channel *channel = connection_of(machine)->channel;
    channel->path->say(channel, word, offset);
    /* No read will reach the start, and the writer's window may be full of bytes that it thinks TCP still holds. */
    if (word == WORD_GO && channel->in.consumed == channel->in.start)
        channel->path->take(channel, NULL, 0);
}

static void hear(struct machine *machine, struct news *news)
{
    struct channel *channel = connection_of(machine)->channel;
    channel->path->hear(channel, news);
}

static void fence(struct machine *machine)
{
    struct channel *channel = connection_of(machine)->channel;
    channel->path->fence(channel);
}

static void publish(struct machine *machine)
{
    struct channel *channel = connection_of(machine)->channel;
    if (channel->out.end > channel->out.start)
        channel->path->publish(channel, channel->out.start);
}

/* A difference means I/O that we cannot see. Nothing is lost yet, so the connection only returns. */
static bool count_agrees(struct connection *c, struct direction *direction, uint64_t kernel_count)
{
    if (direction->count_is_stale)
        direction->tcp_bytes = kernel_count;
    direction->count_is_stale = false;
    if (direction->tcp_bytes == kernel_count)
        return true;
    c->returning = REASON_UNSEEN_IO;
    errand_request(&c->errand);
    return false;
}

static bool prepare_reader(struct machine *machine)
{
    struct connection *c = connection_of(machine);
    uint64_t count;
    if (!plain_is_quiet(&c->in) || c->kernel_registrations || !tcp_read(c->fd, &count) ||
        !count_agrees(c, &c->in, count))
        return false;
    machine->in->consumed = count;
    return true;
}

static bool prepare_writer(struct machine *machine)
{
    struct connection *c = connection_of(machine);
    uint64_t count, queued;
    if (!plain_is_quiet(&c->out) || c->kernel_registrations ||
        !tcp_written(c->fd, c->meeting.role == ROLE_CLIENT, &count, &queued) || !count_agrees(c, &c->out, count))
        return false;
    /* Queued bytes use up the window, and a program that poll has just promised room must not block. */
    if (queued > c->channel->window / 2 && !c->may_hold_writer)
        return false;
    *machine->out = (struct outgoing){.start = count, .end = count, .acked = count - queued};
    options_arm_linger(c);
    return true;
}

static void release_writer(struct machine *machine)
{
    struct connection *c = connection_of(machine);
    uint64_t count, queued;
    if (tcp_written(c->fd, c->meeting.role == ROLE_CLIENT, &count, &queued) && count != c->out.tcp_bytes &&
        !c->out.count_is_stale) {
        machine->failure = REASON_UNSEEN_IO;
        return;
    }
    if (c->channel->path->resent)
        c->channel->path->resent(c->channel);
    options_restore_sending(c);
}

static bool reclaim_writer(struct machine *machine)
{
    struct connection *c = connection_of(machine);
    uint64_t count, queued;
    if (!tcp_written(c->fd, c->meeting.role == ROLE_CLIENT, &count, &queued) || count != machine->out->start)
        return false;
    options_arm_linger(c);
    return true;
}

static void look(struct machine *machine, struct sighting *seen, bool at_bytes)
{
    struct connection *c = connection_of(machine);
    unsigned events = sys_poll_now(c->fd, POLLIN | POLLRDHUP);
    c->tcp_broken |= !!(events & POLLERR);
    /* A hang-up before our own FIN is a reset whose error someone has already taken. */
    c->tcp_broken |= events & POLLHUP && (!c->writing_is_shut || c->shut_wanted & SHUT_WRITING);
    c->tcp_ended |= c->tcp_broken || events & POLLRDHUP;
    seen->fin = events & POLLRDHUP;
    seen->broken = c->tcp_broken;
    /* Peeking at an empty queue would take the error that the program must get. */
    if (at_bytes && events & POLLIN && tcp_unread(c->fd)) {
        long count = SYS(recvfrom, c->fd, seen->bytes, sizeof seen->bytes, MSG_PEEK | MSG_DONTWAIT);
        seen->count = count > 0 ? (size_t)count : 0;
    }
}

static size_t discard(struct machine *machine, size_t count)
{
    struct connection *c = connection_of(machine);
    long removed = tcp_unread(c->fd) ? SYS(recvfrom, c->fd, NULL, count, MSG_TRUNC | MSG_DONTWAIT) : 0;
    if (removed <= 0)
        return 0;
    c->in.tcp_bytes += (uint64_t)removed;
    return (size_t)removed;
}

static long resend(struct machine *machine, const uint8_t *marker, uint64_t offset, size_t count)
{
    struct connection *c = connection_of(machine);
    const struct ring *ring = &c->channel->out_ring;
    const void *bytes = marker;
    if (c->tcp_broken)
        return RESEND_FAILED;
    if (!marker) {
        bytes = ring->bytes + ring_index(ring, offset);
        count = ring_run(ring, offset, count);
    }
    long sent;
    do
        sent = SYS(sendto, c->fd, bytes, count, MSG_DONTWAIT | MSG_NOSIGNAL);
    while (sent == -EAGAIN && options_raise_send_buffer(c));
    if (sent > 0) {
        c->out.tcp_bytes += (uint64_t)sent;
        return sent;
    }
    if (sent == -EAGAIN || sent == -ENOMEM || sent == -ENOBUFS)
        return RESEND_BLOCKED;
    if (sent != -EPIPE)
        c->error = (int)-sent;
    else if (!(sys_poll_now(c->fd, 0) & POLLHUP))
        machine->failure = REASON_UNSEEN_IO; /* a shutdown that we did not see has cut the stream short */
    c->tcp_ended = c->tcp_broken = true;
    return RESEND_FAILED;
}

static void forgive_reset(struct machine *machine)
{
    struct connection *c = connection_of(machine);
    sys_option(c->fd, SOL_SOCKET, SO_ERROR, 0);
    c->error = 0;
}

const struct effects socket_effects = {
    .say = say,
    .hear = hear,
    .fence = fence,
    .publish = publish,
    .prepare_reader = prepare_reader,
    .prepare_writer = prepare_writer,
    .release_writer = release_writer,
    .reclaim_writer = reclaim_writer,
    .look = look,
    .discard = discard,
    .resend = resend,
    .forgive_reset = forgive_reset,
};
