/* What the library does around a machine. It steps only on the occasions that machine.h names. */
#include <string.h>

#include "tests/simulation/world.h"

#define LEAVE_TIME (10 * SECOND)
#define STALL_TIME SECOND

/* The other process and the network do not stand still during a step, and a kill may come in the middle of one. */
static struct end *interrupted(struct machine *machine)
{
    let_others_run();
    return (struct end *)machine;
}

static void say(struct machine *machine, enum word word, uint64_t offset)
{
    static const char *const names[] = {"READY", "START", "GO", "STOP", "AT", "DONE"};
    struct end *end = interrupted(machine);
    if (end->killed)
        return;
    TRACE(end, "says %s(%llu)", names[__builtin_ctz(word)], (unsigned long long)offset);
    world.channel->say(end, word, offset);
}

static void hear(struct machine *machine, struct news *news)
{
    world.channel->hear(interrupted(machine), news);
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

static bool prepare_writer(struct machine *machine)
{
    struct end *end = (struct end *)machine;
    if (end->send_in_kernel || end->killed)
        return false;
    end->out = (struct outgoing){end->program.accepted, end->program.accepted, end->socket.delivered};
    return end->socket.linger_zero = true;
}

static void release_writer(struct machine *machine)
{
    struct end *end = interrupted(machine);
    if (end->killed)
        return;
    if (world.channel->resent)
        world.channel->resent(end);
    end->socket.linger_zero = false;
}

static bool reclaim_writer(struct machine *machine)
{
    struct end *end = interrupted(machine);
    struct socket *socket = &end->socket;
    if (end->killed || socket->broken || socket->fin_queued || socket->written != end->out.start)
        return false;
    return world.reached[ANSWERED] = socket->linger_zero = true;
}

static void look(struct machine *machine, struct sighting *seen, bool at_bytes)
{
    struct end *end = interrupted(machine);
    seen->broken = end->socket.broken;
    seen->fin = end->peer->socket.fin_delivered || seen->broken; /* POLLRDHUP comes with a reset too */
    seen->count = at_bytes ? smaller(tcp_queued(end), MARKER_SIZE) : 0;
    for (size_t i = 0; i < seen->count; i++)
        seen->bytes[i] = tcp_head(end)[i].value;
    world.reached[LOOKALIKE] |= seen->count && end->in.consumed >= end->in.start &&
                                tcp_head(end)->offset != NOT_PAYLOAD && seen->bytes[0] == world.secret[0];
}

static size_t discard(struct machine *machine, size_t count)
{
    struct end *end = interrupted(machine);
    if (end->killed || !tcp_queued(end))
        return 0;
    count = random_part(smaller(count, tcp_queued(end)));
    TRACE(end, "discards %zu", count);
    world.reached[DUPLICATES] |= tcp_head(end)[count - 1].offset != NOT_PAYLOAD;
    end->socket.read += count;
    return count;
}

static long resend(struct machine *machine, const uint8_t *marker, uint64_t offset, size_t count)
{
    struct end *end = interrupted(machine);
    struct socket *socket = &end->socket;
    if (end->killed || socket->broken || world.violation)
        return RESEND_FAILED;
    size_t room = tcp_room(end, socket->send_buffer + (world.cramped ? 0 : world.window + MARKER_SIZE));
    if (!room) {
        world.reached[RESEND_WAITED] = socket->wants_room = true;
        return RESEND_BLOCKED;
    }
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

static const struct effects effects = {
    say,  hear,    fence,  publish,       prepare_reader, prepare_writer, release_writer, reclaim_writer,
    look, discard, resend, forgive_reset,
};

void driver_open(struct end *end, bool hold)
{
    machine_init(&end->machine, &effects, &end->out, &end->in, world.secret);
    end->has_channel = end->step_due = true;
    end->leave_deadline = end->stall_deadline = NEVER;
    if (hold) {
        prepare_writer(&end->machine);
        machine_hold(&end->machine, world.now);
    } else {
        end->send_in_kernel = one_in(4);
    }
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
           (world.link_cut || world.delayed || (end->peer->killed && !end->socket.broken));
}

static void handle_failure(struct end *end)
{
    enum reason failure = end->machine.failure;
    require(failure == REASON_UNSETTLED || (failure == REASON_PEER && end->socket.broken), "an honest peer was blamed");
    /* After a reset the error was coming anyway, and needs an excuse of its own. */
    if (!end->socket.broken)
        give_up(end, UNDECIDED_MARKER, answer_was_lost(end));
    reset(end);
}

static void miss_leave_deadline(struct end *end)
{
    if (end->machine.writer == WRITER_RESENDING)
        give_up(end, STUCK_RESEND, world.cramped);
    else
        give_up(end, end->leaving == CLOSING ? UNSETTLED_CLOSE : UNSETTLED_HAND_OVER, answer_was_lost(end));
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

/* The writer must hear at once that TCP holds none of its earlier bytes. */
static void note_start(struct end *end)
{
    enum reader_state state = end->machine.reader;
    if (!end->reached_start && state == READER_FAST && end->in.consumed == end->in.start) {
        end->reached_start = true;
        world.channel->take(end, end->in.consumed);
    }
}

static void step(struct end *end)
{
    struct machine *machine = &end->machine;
    uint64_t began = world.now;
    if (began >= end->stall_deadline) {
        machine->return_out = true;
        end->stall_deadline = NEVER;
    }
    /* A read that stays in the kernel holds READY back, as a stop would. */
    world.delayed |= machine->writer == WRITER_HOLDING && began >= machine->writer_deadline;
    end->step_due = false;
    end->stepping = true;
    machine_step(machine, began);
    end->stepping = false;
    if (end->killed)
        return;
    TRACE(end, "writer %d, reader %d, failure %d", machine->writer, machine->reader, machine->failure);
    note_start(end);
    if (machine->failure)
        handle_failure(end);
    else if (machine_finished(machine))
        drop_channel(end, true);
    else if (began >= end->leave_deadline)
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
    return smaller(machine_deadline(&end->machine), smaller(end->leave_deadline, end->stall_deadline));
}

static bool step_is_due(const struct end *end)
{
    return end->has_channel && (end->step_due || world.now >= driver_deadline(end));
}

void driver_return(struct end *end, bool out, bool in)
{
    end->machine.return_out |= out;
    end->machine.return_in |= in;
    end->step_due = true;
    end->socket.fin_queued |= end->program.shut_down && !end->has_channel;
}

void driver_leave(struct end *end, enum leaving how)
{
    end->leaving = how;
    end->machine.must_settle = how == HANDING_OVER;
    end->leave_deadline = world.now + LEAVE_TIME;
    driver_return(end, true, true);
    if (!end->has_channel)
        finish_leaving(end);
}

void driver_kill(struct end *end)
{
    const struct shared_word *word = &end->word;
    /* A reader that had fenced already may have left before the ring started. */
    end->peer->owed_forgiveness = !end->peer->machine.fenced && word->started && end->socket.delivered == word->start;
    end->killed = true;
    drop_channel(end, one_in(2));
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

/* A reader that has fenced sends no more credit, and may have no way to say so. */
static bool should_time_stall(const struct end *end)
{
    return world.channel == &verbs_model && end->stall_deadline == NEVER && !end->machine.return_out;
}

bool driver_can_send(const struct end *end)
{
    switch (send_route(end)) {
    case ROUTE_TCP:
        return end->socket.broken || tcp_room(end, end->socket.send_buffer);
    case ROUTE_WAIT:
        return false;
    default:
        return window_room(end) || should_time_stall(end);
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
        return (long)count;
    }
    end->out.acked = credited(end);
    count = smaller(count, window_room(end));
    end->stall_deadline = count ? NEVER : world.now + STALL_TIME;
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
    switch (receive_route(end, &limit)) {
    case ROUTE_TCP:
        /* TCP's error waits for the step: a ring that has just started may hold more. */
        return tcp_queued(end) || end->peer->socket.fin_delivered || (end->socket.broken && !step_is_due(end));
    case ROUTE_RING:
        return world.channel->arrived(end) > end->in.consumed;
    default:
        return false;
    }
}

static long receive_from_tcp(struct end *end, struct byte *bytes, size_t count)
{
    if (end->was_reset)
        return CALL_FAILED;
    if (!tcp_queued(end))
        return end->peer->socket.fin_delivered || end->forgiven ? END_OF_FILE : CALL_FAILED;
    count = smaller(count, tcp_queued(end));
    memcpy(bytes, tcp_head(end), count * sizeof *bytes);
    end->socket.read += count;
    if (end->has_channel && end->reader_prepared) {
        end->in.consumed += count;
        end->step_due |= end->in.consumed == end->in.start;
        note_start(end);
    }
    return (long)count;
}

long driver_receive(struct end *end, struct byte *bytes, size_t count)
{
    uint64_t limit, arrived = world.channel->arrived(end);
    if (receive_route(end, &limit) == ROUTE_TCP)
        return receive_from_tcp(end, bytes, smaller(count, limit));
    count = smaller(count, arrived - end->in.consumed);
    if (!world.channel->take(end, end->in.consumed + count))
        return 0;
    for (size_t i = 0; i < count; i++)
        bytes[i].offset = (int16_t)end->in.consumed++;
    world.reached[RING_READ] = true;
    end->step_due |= end->machine.fenced && end->in.consumed == arrived;
    return (long)count;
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
    {"a call leaves the kernel", PROGRAM, call_is_in_kernel, leave_kernel},
    {0},
};
