/* A reliable queue pair: messages arrive in order and complete later, with no help from the peer's CPU. */
#include "tests/simulation/world.h"

static void post(struct end *end, unsigned kind, uint64_t offset)
{
    struct queue_pair *pair = &end->queue_pair;
    require(pair->posted < MOST_MESSAGES, "too many messages");
    if (!pair->in_error && !world.violation)
        pair->messages[pair->posted++] = (struct message){kind, offset};
}

static void stop_deliveries(struct queue_pair *pair)
{
    pair->last_delivery = pair->delivered + random_below(pair->posted - pair->delivered + 1);
}

/* The peer's writes bounce from now on, and some that have landed are never acknowledged. */
static void enter_error(struct end *end)
{
    struct queue_pair *other = &end->peer->queue_pair;
    end->queue_pair.in_error = true;
    other->last_completion = other->completed + random_below(other->delivered - other->completed + 1);
}

static void fence(struct end *end)
{
    struct queue_pair *pair = &end->queue_pair;
    if (pair->in_error)
        return;
    enter_error(end);
    stop_deliveries(pair);
    world.reached[FALSE_ERROR] |= pair->completed < pair->delivered;
    for (size_t i = pair->completed; i < pair->posted; i++)
        if (pair->messages[i].kind == CONTROL_AT)
            world.reached[i < pair->delivered ? UNCONFIRMED_AT : LOST_AT] = true;
}

static void close_channel(struct end *end, bool orderly)
{
    if (orderly && !end->queue_pair.in_error && !end->killed && one_in(2)) {
        post(end, MESSAGE_HANG_UP, 0);
        end->queue_pair.awaits_parking = true;
        end->queue_pair.published = end->queue_pair.sent;
    } else if (orderly && !end->queue_pair.in_error) {
        post(end, MESSAGE_HANG_UP, 0);
        enter_error(end);
        end->queue_pair.last_delivery = end->queue_pair.posted;
    } else {
        fence(end); /* an idle peer hears nothing */
    }
}

/* Behind the peer's BYE a fence leaves the queue pair up. */
static void fence_unless_left(struct end *end)
{
    if (!end->queue_pair.peer.broken || !end->peer->queue_pair.awaits_parking)
        fence(end);
}

void cut_link(struct end *from)
{
    from->queue_pair.link_down = world.link_cut = true;
    world.reached[HALF_CLOSED_CUT] |= from->socket.fin_queued && from->machine.reader == READER_FAST;
}

static bool can_deliver(const struct end *end)
{
    const struct queue_pair *pair = &end->queue_pair;
    return pair->delivered < (pair->in_error ? pair->last_delivery : pair->posted) && !pair->link_down &&
           !end->peer->queue_pair.in_error;
}

static void deliver(struct end *end)
{
    struct message message = end->queue_pair.messages[end->queue_pair.delivered++];
    struct queue_pair *other = &end->peer->queue_pair;
    TRACE(end, "message %#x (%llu) lands", message.kind, (unsigned long long)message.offset);
    if (message.kind == MESSAGE_DATA) {
        other->peer.arrived = message.offset;
        other->peer.idle = false;
        return;
    }
    if (message.kind == MESSAGE_CREDIT) {
        other->credit = message.offset;
        return;
    }
    if (message.kind == CONTROL_START)
        other->peer.start = message.offset;
    if (message.kind == CONTROL_AT)
        other->peer.at = message.offset;
    world.reached[PARKED] |= message.kind == MESSAGE_HANG_UP && other->awaits_parking && end->queue_pair.awaits_parking;
    if (message.kind == MESSAGE_HANG_UP)
        other->peer.broken = true;
    else if (message.kind == MESSAGE_IDLE)
        other->peer.idle = true;
    else
        other->peer.controls |= message.kind;
    end->peer->step_due = true;
}

static bool can_complete(const struct end *end)
{
    const struct queue_pair *pair = &end->queue_pair, *other = &end->peer->queue_pair;
    return pair->completed < (other->in_error ? pair->last_completion : pair->delivered) && !pair->in_error &&
           !other->link_down;
}

static void complete(struct end *end)
{
    struct queue_pair *pair = &end->queue_pair;
    if (pair->messages[pair->completed++].kind == CONTROL_AT && !pair->peer.broken)
        pair->peer.frozen = end->step_due = true;
}

static bool can_fail(const struct end *end)
{
    const struct queue_pair *pair = &end->queue_pair, *other = &end->peer->queue_pair;
    bool probes = pair->sent < pair->published;
    return (pair->completed < pair->posted || probes) && !pair->in_error &&
           (pair->link_down || other->link_down || (other->in_error && !can_deliver(end->peer)));
}

static void fail(struct end *end)
{
    fence(end);
    end->queue_pair.peer.broken = end->step_due = true;
}

static bool link_is_down(const struct end *end)
{
    /* Half of the cuts last for good. */
    return end->queue_pair.link_down && world.window % 2;
}

static void mend_link(struct end *end)
{
    end->queue_pair.link_down = false;
}

static void send_control(struct end *end, enum control_message message, uint64_t offset)
{
    world.reached[PASSED_DATA] |= end->queue_pair.sent < end->queue_pair.published;
    post(end, message, offset);
}

static void read_peer_state(struct end *end, struct peer_state *peer)
{
    *peer = end->queue_pair.peer;
}

static void fill_stage(struct end *end)
{
    struct queue_pair *pair = &end->queue_pair;
    uint64_t last = smaller(pair->published, pair->stage_free_at + world.stage);
    if (last > pair->sent)
        post(end, MESSAGE_DATA, end->out.start + (pair->sent = last));
}

static void publish(struct end *end)
{
    end->queue_pair.published = end->out.end - end->out.start;
    fill_stage(end);
}

/* Unlike the rest, this needs the library at both ends. */
static bool can_free_stage(const struct end *end)
{
    const struct queue_pair *pair = &end->queue_pair, *other = &end->peer->queue_pair;
    return pair->sent < pair->published && pair->delivered == pair->posted && end->has_channel &&
           end->peer->has_channel && !end->peer->stopped && !pair->in_error && !other->in_error && !pair->link_down &&
           !other->link_down;
}

static void free_stage(struct end *end)
{
    end->queue_pair.stage_free_at = end->queue_pair.sent;
    fill_stage(end);
}

static bool confirm_delivery(struct end *end)
{
    struct queue_pair *pair = &end->queue_pair;
    if (pair->in_error || pair->completed < pair->idle_message || pair->sent < pair->published)
        return false;
    if (pair->idle_message && pair->idle_at == end->out.end)
        return true;
    post(end, MESSAGE_IDLE, pair->idle_at = end->out.end);
    pair->idle_message = pair->posted;
    return false;
}

static uint64_t credit(const struct end *end)
{
    return end->queue_pair.credit;
}

static uint64_t arrived(const struct end *end)
{
    return end->queue_pair.peer.arrived;
}

static bool take(struct end *end, uint64_t cursor)
{
    struct queue_pair *pair = &end->queue_pair;
    if (cursor - pair->told >= world.window / 4 || one_in(4)) {
        pair->told = cursor;
        post(end, MESSAGE_CREDIT, cursor);
    }
    return true;
}

static const struct event events[] = {
    {"its RDMA write travels", NETWORK, can_deliver, deliver},
    {"its RDMA write completes", NETWORK, can_complete, complete},
    {"its RDMA write fails", NETWORK, can_fail, fail},
    {"learns that the stage is free", LIBRARY, can_free_stage, free_stage},
    {"its link comes back", OUTSIDE, link_is_down, mend_link},
    {0},
};

const struct channel_model verbs_model = {
    "verbs", events, send_control,     read_peer_state, fence_unless_left, close_channel,
    publish, NULL,   confirm_delivery, credit,          arrived,           take,
};
