/* Shared memory: one word a direction, which both ends see at once, and the news that an end has hung up, which may be
 * late. */
#include "tests/simulation/world.h"

static void freeze(struct end *writer)
{
    if (!writer->message.frozen)
        writer->message.frozen = writer->step_due = writer->peer->step_due = true;
}

static void start(struct end *end, uint64_t offset)
{
    end->message.complete = true;
    end->message.start = offset;
    end->message.end = end->out.end; /* held bytes too, or `complete` would be false until the next publish */
    let_others_run();
    if (!end->message.frozen && !end->killed)
        end->message.started = end->peer->step_due = true;
}

static void fence(struct end *end)
{
    freeze(end);
    end->message.hung_up = end->message.hears_hang_up = true;
}

static void send_control(struct end *end, enum control_message message, uint64_t offset)
{
    if (message == CONTROL_READY) {
        end->peer->message.ready = end->peer->step_due = true;
    } else if (message == CONTROL_START) {
        start(end, offset);
    } else if (message == CONTROL_STOP) {
        freeze(end);
    } else if (message == CONTROL_AT && !end->peer->message.frozen) {
        if (offset > end->in.consumed)
            end->peer->message.cursor = offset;
        freeze(end->peer);
        fence(end);
    }
}

static void read_peer_state(struct end *end, struct peer_state *peer)
{
    const struct shared_word *out = &end->message, *in = &end->peer->message;
    *peer = (struct peer_state){.controls = CONTROL_DONE, .at = out->cursor, .broken = out->hears_hang_up};
    peer->controls |=
        (out->ready ? CONTROL_READY : 0) | (out->started ? CONTROL_GO : 0) | (out->frozen ? CONTROL_AT : 0);
    peer->frozen = in->frozen;
    if (in->started) {
        peer->controls |= CONTROL_START;
        peer->start = in->start;
        peer->arrived = in->end;
        peer->complete = in->complete;
    }
}

static void close_channel(struct end *end, bool orderly)
{
    (void)orderly;
    end->message.hung_up = true;
}

static void publish(struct end *end)
{
    end->message.end = end->out.end;
    if (end->peer->sample_at == NEVER)
        end->peer->sample_at = world.now;
}

static void resent(struct end *end)
{
    end->message.complete = false;
}

static bool confirm_delivery(struct end *end)
{
    return end->message.cursor == end->out.end || end->out.end == end->out.start;
}

static uint64_t credit(const struct end *end)
{
    return end->message.cursor;
}

static uint64_t arrived(const struct end *end)
{
    return end->peer->message.started ? end->peer->message.end : 0;
}

static bool take(struct end *end, uint64_t cursor)
{
    struct shared_word *message = &end->peer->message;
    world.reached[TAKE_REFUSED] |= message->frozen;
    if (!message->frozen)
        message->cursor = cursor;
    return !message->frozen;
}

static bool can_hear_hang_up(const struct end *end)
{
    return !end->message.hears_hang_up && end->peer->message.hung_up;
}

static void hear_hang_up(struct end *end)
{
    end->message.hears_hang_up = end->step_due = true;
}

static const struct event events[] = {
    {"hears that its peer has hung up", NETWORK, can_hear_hang_up, hear_hang_up},
    {0},
};

const struct channel_model shm_model = {
    "shm",   events, send_control,     read_peer_state, fence,   close_channel,
    publish, resent, confirm_delivery, credit,          arrived, take,
};
