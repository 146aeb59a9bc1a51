/* Linux's TCP, as far as a return can tell: bounded buffers, delay, FIN and reset. */
#include "tests/simulation/world.h"

size_t tcp_room(const struct end *end, size_t buffer)
{
    return buffer - smaller(buffer, end->socket.written - end->socket.delivered);
}

size_t tcp_queued(const struct end *end)
{
    return end->peer->socket.delivered - end->socket.read;
}

const struct byte *tcp_head(const struct end *end)
{
    return &end->peer->socket.sent[end->socket.read];
}

static size_t window(const struct end *end)
{
    return end->peer->socket.receive_buffer - tcp_queued(end->peer);
}

bool tcp_window_is_tiny(const struct end *end)
{
    return window(end) && window(end) < MARKER_SIZE;
}

void tcp_write_payload(struct end *end, uint64_t offset, size_t count)
{
    require(!end->socket.fin_queued, "bytes were sent behind the FIN");
    require(offset + count <= MOST_PAYLOAD && end->socket.written + count <= MOST_ON_TCP, "too much was sent");
    for (uint64_t at = offset; at < offset + count && !world.violation; at++)
        end->socket.sent[end->socket.written++] = (struct byte){end->program.payload[at], (int16_t)at};
}

/* What has not been delivered is lost; what the peer has queued stays readable. */
static void break_socket(struct socket *socket)
{
    socket->broken = true;
    socket->written = socket->delivered;
}

void tcp_abort(struct end *end)
{
    TRACE(end, "TCP sends a reset");
    end->socket.reset_in_flight |= !end->socket.broken;
    break_socket(&end->socket);
}

void tcp_close(struct end *end)
{
    end->socket.closed = true;
    if (end->socket.linger_zero || tcp_queued(end))
        tcp_abort(end);
    else
        end->socket.fin_queued = true;
}

/* One send onto an empty queue is one segment, unless the window was open by less. */
static size_t least_segment(const struct socket *socket)
{
    size_t count = 0;
    while (socket->delivered + count < socket->written && socket->sent[socket->delivered + count].offset == NOT_PAYLOAD)
        count++;
    return count && !socket->may_split_marker ? count : 1;
}

static bool can_deliver(const struct end *end)
{
    return end->socket.delivered < end->socket.written && !end->peer->socket.broken &&
           (window(end) >= least_segment(&end->socket) || end->peer->socket.closed);
}

static void deliver(struct end *end)
{
    struct socket *socket = &end->socket;
    if (end->peer->socket.closed) {
        /* A link takes long to fail, so a marker overtakes a dead peer's FIN only if the network lost that. */
        end->peer->death_excuses_error |=
            end->peer->killed && end->machine.sent_marker && !end->peer->socket.fin_delivered;
        tcp_abort(end->peer);
        return;
    }
    size_t count = random_part(smaller(window(end), socket->written - socket->delivered));
    socket->delivered += count > least_segment(socket) ? count : least_segment(socket);
    TRACE(end, "%zu of %zu TCP bytes are delivered", socket->delivered, socket->written);
    end->peer->step_due = true;
    end->step_due |= socket->wants_room;
    socket->wants_room = false;
}

static bool can_deliver_fin(const struct end *end)
{
    const struct socket *socket = &end->socket;
    return socket->fin_queued && !socket->fin_delivered && socket->delivered == socket->written && !socket->broken &&
           !end->peer->socket.broken;
}

static void deliver_fin(struct end *end)
{
    end->socket.fin_delivered = true;
    end->peer->step_due = true;
}

static bool can_deliver_reset(const struct end *end)
{
    return end->socket.reset_in_flight;
}

static void deliver_reset(struct end *end)
{
    end->socket.reset_in_flight = false;
    break_socket(&end->peer->socket);
    end->peer->step_due = true;
}

const struct event tcp_events[] = {
    {"its TCP bytes travel", NETWORK, can_deliver, deliver},
    {"its FIN arrives", NETWORK, can_deliver_fin, deliver_fin},
    {"its reset arrives", NETWORK, can_deliver_reset, deliver_reset},
    {0},
};
