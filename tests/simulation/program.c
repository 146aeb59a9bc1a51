/* The programs at both ends, and the promise that they hold the library to: exact bytes, or an excusable error. */
#include "tests/simulation/world.h"

void program_plan(struct end *end)
{
    struct program *program = &end->program;
    program->planned = one_in(6) ? 0 : random_below(one_in(3) ? 30 : MOST_PAYLOAD + 1);
    program->largest_call = 1 + random_below(one_in(3) ? 8 : 80);
    program->manner = (enum manner)random_below(MANNER_COUNT);
    if (program->manner == AWAITS_EOF && end->peer->program.manner == AWAITS_EOF)
        program->manner = LINGERS;
    program->writes_first = one_in(5);
    program->waits_unseen = one_in(10);
    if (program->writes_first) /* so it would finish on TCP */
        end->socket.send_buffer = MOST_ON_TCP;
    /* Some payloads are all but the secret's last byte, over and over. */
    size_t style = random_below(4);
    for (size_t i = 0; i < program->planned; i++)
        program->payload[i] = style ? (uint8_t)(style == 1 ? i : 0) : world.secret[i % (SECRET_SIZE - 1)];
}

/* Kernel TCP resets too when bytes meet a closed socket, or lie unread in one. */
static bool closed_on_bytes(const struct end *end)
{
    return end->program.closed && end->peer->program.accepted > end->program.consumed;
}

static void judge_error(struct end *end)
{
    TRACE(end, "the call fails");
    if (end->peer->death_excuses_error)
        world.reached[ERROR_KILLED] = true;
    else if (closed_on_bytes(end->peer))
        world.reached[ERROR_AS_TCP] = true;
    else
        require(world.gave_up, "an error in a case that is not listed");
}

static bool is_active(const struct end *end)
{
    return !end->program.closed && end->leaving == STAYING;
}

static bool has_sent_all(const struct program *program)
{
    return program->accepted == program->planned || program->send_failed || program->shut_down || program->closed;
}

static bool can_send(const struct end *end)
{
    return is_active(end) && !has_sent_all(&end->program) && driver_can_send(end);
}

static void send_some(struct end *end)
{
    struct program *program = &end->program;
    long sent = driver_send(end, random_part(smaller(program->largest_call, program->planned - program->accepted)));
    if (sent == CALL_FAILED) {
        program->send_failed = true;
        judge_error(end);
    } else {
        program->accepted += (size_t)sent;
        TRACE(end, "has sent %zu", program->accepted);
    }
}

static bool can_receive(const struct end *end)
{
    const struct program *program = &end->program;
    return is_active(end) && !program->read_ended && (!program->writes_first || has_sent_all(program)) &&
           driver_can_receive(end);
}

static void receive_some(struct end *end)
{
    struct program *program = &end->program;
    const struct end *peer = end->peer;
    struct byte bytes[MOST_PAYLOAD];
    long count = driver_receive(end, bytes, random_part(program->largest_call));
    program->read_ended = count < 0;
    for (long i = 0; i < count; i++) {
        require(bytes[i].offset != NOT_PAYLOAD, "a marker byte reached the program");
        require(bytes[i].offset == (int16_t)program->consumed++, "a byte was lost or repeated");
    }
    TRACE(end, "has read %zu", program->consumed);
    if (count == CALL_FAILED) {
        judge_error(end);
    } else if (count == END_OF_FILE) {
        require(program->consumed == peer->program.accepted, "a clean end of file after a gap");
        require(peer->program.shut_down || peer->program.closed || peer->killed, "an end of file that nobody sent");
        world.reached[EXACT_DESPITE_KILL] |= peer->killed && peer->queue_pair.idle_at;
        world.reached[EXACT_DESPITE_CUT] |= world.link_cut && world.reached[MARKER];
    }
}

void program_shut_down(struct end *end)
{
    end->program.shut_down = true;
    driver_return(end, true, false);
}

void program_close(struct end *end)
{
    end->program.closed = true;
    driver_leave(end, CLOSING);
}

static bool can_shut_down(const struct end *end)
{
    const struct program *program = &end->program;
    return program->manner == HALF_CLOSES && !program->shut_down && is_active(end) && has_sent_all(program);
}

static bool is_fed(const struct end *end)
{
    const struct program *program = &end->program;
    return program->read_ended || program->closed || end->killed || program->consumed == end->peer->program.planned;
}

static bool can_close(const struct end *end)
{
    if (!is_active(end) || !has_sent_all(&end->program))
        return false;
    switch (end->program.manner) {
    case CLOSES_AT_ONCE:
        return true;
    case CLOSES_WHEN_FED:
        return is_fed(end);
    case LINGERS:
        return is_fed(end) && (is_fed(end->peer) || end->program.send_failed);
    default:
        return end->program.read_ended;
    }
}

const struct event program_events[] = {
    {"sends", PROGRAM, can_send, send_some},
    {"receives", PROGRAM, can_receive, receive_some},
    {"shuts down", PROGRAM, can_shut_down, program_shut_down},
    {"closes", PROGRAM, can_close, program_close},
    {0},
};
