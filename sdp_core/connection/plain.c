#include "sdp_core/connection/plain.h"

#include "sdp_core/base/fd_gate.h"
#include "sdp_core/connection/activity.h"
#include "sdp_core/connection/move.h"

static bool is_current(const struct ticket *ticket, uint64_t in_kernel)
{
    return in_kernel >> 32 == ticket->generation;
}

static void hand_back(struct ticket *ticket)
{
    struct connection *c = ticket->connection;
    uint64_t seen = ticket->direction->in_kernel;
    while (is_current(ticket, seen) && !atomic_compare_exchange_weak(&ticket->direction->in_kernel, &seen, seen - 1))
        continue;
    ticket->connection = NULL;
    if (c->mode == MODE_MANAGED) /* the move was waiting for this call */
        work_schedule(&c->stream.work);
    fd_gate_leave();
}

bool plain_enter(struct ticket *ticket, struct connection *c, struct direction *direction)
{
    enum mode mode = c->mode;
    ticket->connection = NULL;
    if (mode != MODE_PLAIN)
        return mode == MODE_KERNEL;
    fd_gate_enter();
    *ticket = (struct ticket){c, direction, (uint32_t)(atomic_fetch_add(&direction->in_kernel, 1) >> 32)};
    /* Count, then look; a move sets the mode, and a fork drops the claims, and then they look at the count. */
    if (c->mode != MODE_MANAGED && !connection_lacks_claim(c, direction == &c->stream.in ? READING : WRITING))
        return true;
    hand_back(ticket);
    return false;
}

bool plain_count(struct connection *c, struct direction *direction, size_t moved)
{
    direction->tcp_bytes += moved;
    direction_count_call(direction);
    if (direction == &c->stream.in && c->policy.silent)
        c->policy.silent = false;
    /* In one step, as the service thread restarts the countdown at any moment, and only once. */
    int64_t calls = 1 + (int64_t)(moved / BYTES_A_CALL);
    return atomic_fetch_sub_explicit(&c->policy.countdown, calls, memory_order_relaxed) <= calls;
}

void plain_leave(struct ticket *ticket, long moved)
{
    struct connection *c = ticket->connection;
    if (!c)
        return;
    bool counts = moved && is_current(ticket, ticket->direction->in_kernel);
    bool busy = counts && moved > 0 && plain_count(c, ticket->direction, (size_t)moved);
    bool waits_by_retrying = counts && moved < 0 && c->policy.silent;
    hand_back(ticket);
    if (busy)
        move_consider(c);
    else if (waits_by_retrying)
        move_silent_connections();
}
