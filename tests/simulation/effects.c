/* A machine's effects on the models. */
#include "tests/simulation/world.h"

/* The other process and the network do not stand still during a step, and a kill may come in the middle of one. */
static struct end *interrupted(struct machine *machine)
{
    let_others_run();
    return (struct end *)machine;
}

/* For an effect on the TCP socket. */
static struct socket *socket_of(struct end *end)
{
    require(!end->number_is_reused, "the library used a descriptor that is another socket's by now");
    return &end->socket;
}

static void send_control(struct machine *machine, enum control_message message, uint64_t offset)
{
    static const char *const names[] = {"READY", "START", "GO", "STOP", "AT", "DONE"};
    struct end *end = interrupted(machine);
    if (end->killed)
        return;
    TRACE(end, "says %s(%llu)", names[__builtin_ctz(message)], (unsigned long long)offset);
    if (message == CONTROL_START)
        end->socket.may_split_marker = end->socket.delivered < end->socket.written || tcp_window_is_tiny(end);
    world.channel->send_control(end, message, offset);
}

static void read_peer_state(struct machine *machine, struct peer_state *peer)
{
    world.channel->read_peer_state(interrupted(machine), peer);
}

static void fence(struct machine *machine)
{
    struct end *end = interrupted(machine);
    TRACE(end, "fences");
    if (!end->killed)
        world.channel->fence(end);
}

static void publish(struct machine *machine)
{
    struct end *end = interrupted(machine);
    if (!end->killed)
        world.channel->publish(end);
}

static bool prepare_reader(struct machine *machine)
{
    struct end *end = interrupted(machine);
    if (end->read_in_kernel)
        return false;
    end->in.consumed = end->socket.read;
    return end->reader_prepared = true;
}

static bool measure_backlog(struct machine *machine, struct backlog *backlog)
{
    struct end *end = (struct end *)machine;
    const struct socket *socket = socket_of(end);
    *backlog = (struct backlog){socket->written, socket->written - socket->delivered, tcp_window_is_tiny(end)};
    return !end->send_in_kernel && !end->killed && !socket->broken;
}

static bool was_bypassed(struct machine *machine)
{
    const struct end *end = (struct end *)machine;
    return end->socket.written > end->out.start;
}

static bool may_send_marker(struct machine *machine)
{
    struct end *end = interrupted(machine);
    struct socket *socket = socket_of(end);
    if (end->killed || socket->broken || socket->fin_queued || socket->written != end->out.start)
        return false;
    return world.reached[ANSWERED] = true;
}

static void set_linger_zero(struct machine *machine, bool armed)
{
    struct end *end = (struct end *)machine;
    TRACE(end, "linger 0: %d", armed);
    world.reached[DISARMED] |= !armed && machine->writer == WRITER_FAST;
    socket_of(end)->linger_zero = armed;
}

static bool confirm_delivery(struct machine *machine)
{
    return world.channel->confirm_delivery((struct end *)machine);
}

static void release_writer(struct machine *machine)
{
    struct end *end = interrupted(machine);
    if (!end->killed && world.channel->resent)
        world.channel->resent(end);
}

static bool peek_tcp(struct machine *machine, struct tcp_peek *seen, bool at_bytes)
{
    struct end *end = interrupted(machine);
    seen->broken = end->socket.broken;
    seen->fin = end->peer->socket.fin_delivered;
    seen->queued = at_bytes ? tcp_queued(end) : 0;
    for (size_t i = 0; i < smaller(seen->queued, MARKER_SIZE); i++)
        seen->bytes[i] = tcp_head(end)[i].value;
    world.reached[LOOKALIKE] |= seen->queued && end->in.consumed >= end->in.start &&
                                tcp_head(end)->offset != NOT_PAYLOAD && seen->bytes[0] == world.secret[0];
    return !end->number_is_reused;
}

static size_t discard(struct machine *machine, size_t count)
{
    struct end *end = interrupted(machine);
    if (end->killed || !tcp_queued(end))
        return 0;
    count = random_part(smaller(count, tcp_queued(end)));
    TRACE(end, "discards %zu", count);
    world.reached[DUPLICATES] |= tcp_head(end)[count - 1].offset != NOT_PAYLOAD;
    socket_of(end)->read += count;
    return count;
}

static long resend(struct machine *machine, const uint8_t *marker, uint64_t offset, size_t count)
{
    struct end *end = interrupted(machine);
    struct socket *socket = socket_of(end);
    if (end->killed || socket->broken || world.violation)
        return RESEND_FAILED;
    size_t room = tcp_room(end, socket->send_buffer + (world.cramped ? 0 : world.window + MARKER_SIZE));
    if (!room) {
        world.reached[RESEND_WAITED] = socket->wants_room = true;
        return RESEND_BLOCKED;
    }
    if (!marker || socket->may_split_marker)
        count = random_part(smaller(count, room));
    TRACE(end, "resends %zu of the %s at %llu", count, marker ? "marker" : "ring", (unsigned long long)offset);
    world.reached[marker ? MARKER : RESENT] = true;
    if (marker) {
        for (size_t i = 0; i < count; i++)
            socket->sent[socket->written++] = (struct byte){marker[i], NOT_PAYLOAD};
    } else {
        require(offset >= end->out.start && offset >= end->out.acked, "resent bytes that the ring does not hold");
        tcp_write_payload(end, offset, count);
    }
    return (long)count;
}

static void forgive_reset(struct machine *machine)
{
    world.reached[FORGIVEN] = ((struct end *)machine)->forgiven = true;
}

static bool refill(struct machine *machine)
{
    struct end *end = interrupted(machine);
    TRACE(end, "refills its socket");
    socket_of(end)->refilled_to = machine->peer.arrived;
    return world.reached[REFILLED] = true;
}

const struct effects model_effects = {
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
