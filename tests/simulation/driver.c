/* What the library does around a machine. It steps only on the occasions that machine.h names. */
#include <string.h>

#include "tests/simulation/world.h"

#define RETURN_TIME (10 * SECOND)
#define HAND_OVER_TIME (100 * MILLISECOND)
/* The promise: a writer that has been idle for this long can be killed with no loss. */
#define IDLE_TIME (200 * MILLISECOND)

void driver_open(struct end *end, bool hold)
{
    machine_init(&end->machine, &model_effects, &end->out, &end->in, world.secret);
    end->machine.shares_cursor = world.channel == &shm_model;
    end->has_channel = end->step_due = true;
    end->sample_at = NEVER;
    end->patience = one_in(2) ? SECOND : 10 * SECOND;
    if (hold)
        machine_hold(&end->machine, world.now);
    else
        end->send_in_kernel = one_in(4);
    end->read_in_kernel = one_in(4);
}

static void drop_channel(struct end *end, bool orderly)
{
    if (end->has_channel)
        world.channel->close(end, orderly);
    end->has_channel = false;
}

static void reset(struct end *end)
{
    if (world.channel->resent) /* or the peer would take the reset for a death, and forgive it */
        world.channel->resent(end);
    tcp_abort(end);
    end->was_reset = true;
    drop_channel(end, true);
}

static void give_up(struct end *end, enum outcome how, bool listed)
{
    TRACE(end, "gives up");
    require(listed, "gave up on a return in a case that is not listed");
    world.reached[how] = world.gave_up = true;
}

/* A killed peer counts only if it left no reset to settle the matter. */
static bool answer_was_lost(const struct end *end)
{
    return world.channel == &verbs_model &&
           (world.link_cut || world.delayed ||
            ((end->peer->killed || end->peer->number_is_reused) && !end->socket.broken));
}

static void handle_failure(struct end *end)
{
    if (end->number_is_reused) {
        drop_channel(end, true);
        return;
    }
    /* After a reset the error was coming anyway, and needs an excuse of its own. */
    require(end->machine.failure == REASON_PEER && end->socket.broken, "an honest peer was blamed");
    reset(end);
}

static void miss_leave_deadline(struct end *end)
{
    if (end->machine.writer == WRITER_RESENDING)
        give_up(end, STUCK_RESEND, world.cramped);
    else
        give_up(end, end->leaving == CLOSING ? UNSETTLED_CLOSE : UNSETTLED_HAND_OVER,
                answer_was_lost(end) || (world.delayed && end->machine.reader == READER_REJOINING));
    if (end->leaving == CLOSING && end->machine.writer == WRITER_DONE)
        drop_channel(end, true);
    else
        reset(end);
}

static void finish_leaving(struct end *end)
{
    if (end->leaving == CLOSING) {
        end->socket.linger_zero |= world.channel->arrived(end) > end->program.consumed;
        tcp_close(end);
    }
    world.reached[HANDED_OVER] |= end->leaving == HANDING_OVER && !end->was_reset;
    end->leaving = STAYING;
}

static void step(struct end *end)
{
    struct machine *machine = &end->machine;
    uint64_t began = world.now;
    /* A read that stays in the kernel holds READY back, as a stop would. */
    world.delayed |= machine->writer == WRITER_HOLDING && began >= machine->writer_deadline;
    end->step_due = false;
    end->stepping = true;
    machine_step(machine, began);
    end->stepping = false;
    if (end->killed)
        return;
    TRACE(end, "writer %d, reader %d, failure %d", machine->writer, machine->reader, machine->failure);
    world.reached[PAUSED] |= machine->writer == WRITER_PAUSED;
    if (machine->cause == REASON_STALLED && !machine->return_in) {
        world.reached[CALLED_OFF] = true;
        driver_return(end, true, true);
    }
    if (end->sample_at == NEVER)
        end->sample_at = world.now;
    if (end->leaving == HANDING_OVER && began >= end->leave_began + HAND_OVER_TIME && machine_can_hand_over(machine)) {
        world.reached[HANDED_OVER_EARLY] |= machine->reader != READER_DONE;
        machine_give_up_ring(machine);
    }
    if (machine->failure)
        handle_failure(end);
    else if (machine_finished(machine))
        drop_channel(end, true);
    else if (end->leaving && began >= end->leave_began + RETURN_TIME)
        miss_leave_deadline(end);
    if (end->program.shut_down && machine->writer == WRITER_DONE)
        end->socket.fin_queued = true;
    if (!end->has_channel)
        finish_leaving(end);
}

uint64_t driver_deadline(const struct end *end)
{
    if (!end->has_channel)
        return NEVER;
    uint64_t leave_time = end->leave_began + RETURN_TIME;
    if (end->leaving == HANDING_OVER && end->machine.now < end->leave_began + HAND_OVER_TIME)
        leave_time = end->leave_began + HAND_OVER_TIME;
    return smaller(machine_deadline(&end->machine), end->leaving ? leave_time : NEVER);
}

uint64_t driver_next_timer(const struct end *end)
{
    uint64_t deadline = driver_deadline(end);
    uint64_t sample_at = end->has_channel && end->sample_at > world.now ? end->sample_at : NEVER;
    return smaller(deadline > world.now ? deadline : NEVER, sample_at);
}

static bool step_is_due(const struct end *end)
{
    return end->has_channel && (end->step_due || world.now >= driver_deadline(end));
}

void driver_return(struct end *end, bool out, bool in)
{
    end->peer->death_excuses_error |=
        in && end->peer->killed && !end->socket.broken && !end->peer->socket.fin_delivered;
    end->machine.return_out |= out;
    end->machine.return_in |= in;
    end->step_due = true;
    end->socket.fin_queued |= end->program.shut_down && !end->has_channel;
}

void driver_leave(struct end *end, enum leaving how)
{
    end->leaving = how;
    end->machine.must_settle = how == HANDING_OVER;
    end->machine.abandoned = how == CLOSING;
    end->leave_began = world.now;
    driver_return(end, true, true);
    if (!end->has_channel)
        finish_leaving(end);
}

/* Whether the manual lets the peer get an error for this death. */
static bool death_may_be_an_error(const struct end *end)
{
    const struct machine *machine = &end->machine;
    /* TCP resets for unread bytes, and a return in progress can leave some in the socket. */
    if (tcp_queued(end) || end->peer->program.planned > end->program.consumed || world.link_cut ||
        end->peer->machine.return_in)
        return true;
    if (world.channel == &shm_model)
        return (machine->linger_armed && !end->message.started) || (end->message.frozen && world.delayed) ||
               end->peer->message.frozen;
    return world.delayed || machine->writer != WRITER_FAST || world.now < end->last_send + IDLE_TIME;
}

void driver_kill(struct end *end)
{
    require(!end->socket.linger_zero || end->socket.delivered >= end->out.start || end->socket.broken,
            "linger 0 discards bytes that TCP had accepted before the move");
    end->death_excuses_error = death_may_be_an_error(end);
    end->killed = true;
    drop_channel(end, one_in(2));
    tcp_close(end);
}

/* To the peer this is like a death whose channel lives on. */
void driver_close_unseen(struct end *end)
{
    end->number_is_reused = end->death_excuses_error = end->program.closed = world.reached[CLOSED_UNSEEN] = true;
    end->step_due = true; /* as when the number is given out again */
    tcp_close(end);
}

static enum route send_route(const struct end *end)
{
    return end->has_channel ? machine_send_route(&end->machine) : ROUTE_TCP;
}

static uint64_t credited(const struct end *end)
{
    uint64_t credit = world.channel->credit(end);
    return credit > end->out.acked ? credit : end->out.acked;
}

static size_t window_room(const struct end *end)
{
    return world.window - smaller(world.window, end->out.end - credited(end));
}

bool driver_can_send(const struct end *end)
{
    switch (send_route(end)) {
    case ROUTE_TCP:
        return end->socket.broken || tcp_room(end, end->socket.send_buffer);
    case ROUTE_WAIT:
        return false;
    default:
        return window_room(end) || !end->is_blocked;
    }
}

long driver_send(struct end *end, size_t count)
{
    enum route route = send_route(end);
    if (route == ROUTE_TCP) {
        if (end->socket.broken)
            return CALL_FAILED;
        count = smaller(count, tcp_room(end, end->socket.send_buffer));
        tcp_write_payload(end, end->program.accepted, count);
        end->machine.may_pause |= one_in(2);
        end->step_due = true;
        return (long)count;
    }
    end->out.acked = credited(end);
    count = smaller(count, window_room(end));
    end->is_blocked = !count;
    if (!count || !end->machine.linger_armed)
        end->sample_at = world.now;
    if (count) {
        machine_before_send(&end->machine);
        end->last_send = world.now;
    }
    end->out.end += count;
    world.reached[HELD] |= end->machine.writer == WRITER_HOLDING;
    if (count && route == ROUTE_RING)
        world.channel->publish(end);
    return (long)count;
}

static enum route receive_route(const struct end *end, uint64_t *limit)
{
    *limit = UINT64_MAX;
    return end->has_channel ? machine_receive_route(&end->machine, limit) : ROUTE_TCP;
}

bool driver_can_receive(const struct end *end)
{
    uint64_t limit;
    /* Once the link has failed, an end whose own direction is on TCP has no way left to ask for a resend. */
    bool can_ask = end->machine.sent_marker || !answer_was_lost(end);
    if (end->program.waits_unseen && can_ask && !tcp_queued(end) && !end->peer->socket.fin_delivered &&
        !end->socket.broken)
        return false;
    switch (receive_route(end, &limit)) {
    case ROUTE_TCP:
        /* TCP's error waits for the step: a ring that has just started may hold more. */
        return tcp_queued(end) || end->peer->socket.fin_delivered || (end->socket.broken && !step_is_due(end));
    case ROUTE_RING:
        return world.channel->arrived(end) > end->in.consumed;
    case ROUTE_FROZEN_RING:
        return true;
    default:
        return false;
    }
}

static long receive_refill(const struct end *end, struct byte *bytes, size_t count)
{
    count = smaller(count, end->socket.refilled_to - end->program.consumed);
    for (size_t i = 0; i < count; i++)
        bytes[i].offset = (int16_t)(end->program.consumed + i);
    return count ? (long)count : END_OF_FILE;
}

static long receive_from_tcp(struct end *end, struct byte *bytes, size_t count)
{
    if (end->was_reset)
        return CALL_FAILED;
    if (end->socket.refilled_to)
        return receive_refill(end, bytes, count);
    if (!tcp_queued(end))
        return end->peer->socket.fin_delivered || end->forgiven ? END_OF_FILE : CALL_FAILED;
    count = smaller(count, tcp_queued(end));
    memcpy(bytes, tcp_head(end), count * sizeof *bytes);
    end->socket.read += count;
    if (end->has_channel && end->reader_prepared) {
        end->in.consumed += count;
        end->step_due |= end->in.consumed == end->in.start;
    }
    return (long)count;
}

long driver_receive(struct end *end, struct byte *bytes, size_t count)
{
    uint64_t limit, arrived = world.channel->arrived(end);
    enum route route = receive_route(end, &limit);
    if (route == ROUTE_TCP)
        return receive_from_tcp(end, bytes, smaller(count, limit));
    count = smaller(smaller(count, limit), arrived - end->in.consumed);
    if (route == ROUTE_RING && !world.channel->take(end, end->in.consumed + count))
        return 0;
    world.reached[FROZEN_RING_READ] |= route == ROUTE_FROZEN_RING;
    for (size_t i = 0; i < count; i++)
        bytes[i].offset = (int16_t)end->in.consumed++;
    world.reached[RING_READ] = true;
    end->step_due |=
        (route == ROUTE_FROZEN_RING || end->machine.fenced) && end->in.consumed >= end->machine.peer.arrived;
    return (long)count;
}

static bool sample_is_due(const struct end *end)
{
    return end->has_channel && world.now >= end->sample_at && !end->number_is_reused;
}

static void sample(struct end *end)
{
    struct machine *machine = &end->machine;
    uint64_t arrived = machine->reader == READER_FAST ? world.channel->arrived(end) : 0;
    struct flow_sample seen = {
        .sent = end->out.end,
        .acked = credited(end),
        .consumed = end->in.consumed,
        .unread = end->in.consumed >= end->in.start ? arrived - smaller(arrived, end->in.consumed) : 0,
        .linger_armed = machine->linger_armed,
        .writer_is_blocked = end->is_blocked && !window_room(end) && machine->writer == WRITER_FAST,
    };
    seen.input_is_full = seen.unread == world.window;
    struct flow_verdict verdict = flow_judge(&end->flow, &seen, end->patience, world.now);
    require(verdict.stall || !seen.writer_is_blocked || world.now < end->flow.blocked_since + 2 * SECOND,
            "a blocked writer is denied the kernel's buffers");
    if (verdict.writer_is_idle)
        machine_sender_is_idle(machine);
    world.reached[WRITER_STALLED] |= verdict.stall == STALL_WRITER;
    world.reached[READER_STALLED] |= verdict.stall == STALL_READER;
    bool is_returning = machine->return_in && machine->return_out;
    if (verdict.stall && !is_returning) {
        machine->must_settle = !machine->abandoned;
        driver_return(end, true, true);
    }
    end->sample_at = verdict.stall || is_returning ? NEVER : verdict.next;
}

static bool call_is_in_kernel(const struct end *end)
{
    return end->read_in_kernel || end->send_in_kernel;
}

static void leave_kernel(struct end *end)
{
    if (end->read_in_kernel && (!end->send_in_kernel || one_in(2)))
        end->read_in_kernel = false;
    else
        end->send_in_kernel = false;
    end->step_due = true;
}

const struct event driver_events[] = {
    {"steps", LIBRARY, step_is_due, step},
    {"samples its cursors", LIBRARY, sample_is_due, sample},
    {"a call leaves the kernel", PROGRAM, call_is_in_kernel, leave_kernel},
    {0},
};
