#include "sdp_core/connection/history.h"

#include "sdp_core/connection/activity.h"

enum { TABLE_BITS = 8, LENGTHS = 16 };
/* In calls: the latest threshold, what a move and its return cost, and that with a handshake between hosts. */
enum { LATE = 256, PRICE = 16, PRICE_WITH_HANDSHAKE = 192 };
/* Each failure in a row beyond the free ones halves the share of connections that try on time. */
enum { FREE_FAILURES = 4, MOST_HALVINGS = 6 };
#define FAILURES_FORGOTTEN_TIME (10 * SECOND)
/* A busy connection that stays moved for this long counts as a long one. */
#define LONG_TIME (100 * MILLISECOND)

struct destination {
    uint64_t key, failed_at;
    uint16_t lengths[LENGTHS]; /* of the latest connections, in calls */
    uint8_t next, failures;
    bool crosses_hosts;
};

/* A destination that loses its place to another only starts afresh. */
static struct destination destinations[1 << TABLE_BITS];

uint64_t history_key(enum role role, const union address *server)
{
    return address_hash_host(server, 2U * address_port(server) + role) | 1;
}

static struct destination *place_of(const struct connection *c)
{
    return &destinations[c->lesson.key >> (64 - TABLE_BITS)];
}

static struct destination *find(const struct connection *c)
{
    return c->policy.decision.adapts && place_of(c)->key == c->lesson.key ? place_of(c) : NULL;
}

static struct destination *find_or_add(const struct connection *c)
{
    if (c->policy.decision.adapts && !find(c))
        *place_of(c) = (struct destination){.key = c->lesson.key};
    return find(c);
}

/* The calls on TCP that this threshold would have saved the latest connections, less the price of their moves. */
static long gain(const struct destination *d, uint32_t threshold)
{
    long sum = 0;
    for (size_t i = 0; i < LENGTHS; i++)
        sum += d->lengths[i] >= threshold ? (long)d->lengths[i] - threshold - PRICE : 0;
    return sum;
}

/* Both ends know the client's port, so those that the less hopeful end picks, the other picks too. */
static bool tries_on_time(const struct destination *d, struct stream *s)
{
    if (d->failures <= FREE_FAILURES || !stream_learn_addresses(s))
        return true;
    const struct rendezvous *r = &s->rendezvous;
    uint32_t lot = address_port(r->role == ROLE_CLIENT ? &r->local : &r->peer) * UINT32_C(0x9e3779b1);
    return lot <= UINT32_MAX >> (d->failures - FREE_FAILURES);
}

static uint32_t best_threshold(const struct destination *d, uint32_t usual)
{
    uint32_t best = gain(d, LATE) > gain(d, usual) ? LATE : usual;
    return gain(d, 0) > gain(d, best) ? 0 : best;
}

uint32_t history_advise(struct connection *c, uint64_t now)
{
    c->lesson = (struct lesson){c->lesson.key, .threshold = c->policy.decision.move_after};
    struct destination *d = find(c);
    if (!d)
        return c->lesson.threshold;
    if (now - d->failed_at > FAILURES_FORGOTTEN_TIME)
        d->failures = 0;
    c->lesson.crosses_hosts = d->crosses_hosts;
    c->lesson.threshold = tries_on_time(d, &c->stream) ? best_threshold(d, c->lesson.threshold) : LATE;
    return c->lesson.threshold;
}

bool history_expects_more(const struct connection *c)
{
    const struct destination *d = find(c);
    return d && d->lengths[1] && !c->lesson.threshold;
}

void history_note_move(struct connection *c, const struct channel *channel)
{
    struct destination *d = find_or_add(c);
    c->lesson.has_outcome = true;
    c->lesson.paid_handshake = channel->path->crosses_hosts && !channel->is_reused;
    if (d && (!c->lesson.paid_handshake || c->lesson.has_length))
        d->failures = 0;
    if (d)
        d->crosses_hosts = channel->path->crosses_hosts;
}

static void count_failure(struct destination *d, uint64_t now)
{
    d->failures = (uint8_t)least(d->failures + 1U, FREE_FAILURES + MOST_HALVINGS);
    d->failed_at = now;
}

void history_note_failure(struct connection *c, enum reason reason, uint64_t now)
{
    /* An attempt says nothing of the peer if the connection was not busy yet, or ended just then. */
    uint64_t telling = c->lesson.threshold + (c->closing || reason == REASON_PEER ? PRICE : 0);
    struct destination *d = c->lesson.has_outcome || activity_total(c) < telling ? NULL : find_or_add(c);
    if (!d)
        return;
    c->lesson.has_outcome = true;
    count_failure(d, now);
}

static void note_length(struct connection *c, uint64_t length)
{
    /* One that is too short for any move to pay takes no other destination's place. */
    struct destination *d = length > PRICE ? find_or_add(c) : find(c);
    c->lesson.has_length = true;
    if (!d)
        return;
    d->lengths[d->next++ % LENGTHS] = (uint16_t)least(length, UINT16_MAX);
    /* A handshake that its own connection does not repay is worth it only if others reuse the channel. */
    if (c->lesson.paid_handshake && length < c->lesson.threshold + PRICE_WITH_HANDSHAKE)
        count_failure(d, clock_now());
    else if (c->lesson.paid_handshake)
        d->failures = 0;
}

void history_note_end(struct connection *c)
{
    if (c->policy.decision.adapts && !c->lesson.has_length)
        note_length(c, activity_total(c));
}

uint64_t history_note_progress(struct connection *c, uint64_t now)
{
    if (!c->policy.decision.adapts || c->lesson.has_length)
        return NEVER;
    if (now < c->policy.moved_at + LONG_TIME)
        return c->policy.moved_at + LONG_TIME;
    uint64_t length = activity_total(c);
    note_length(c, length < c->policy.decision.move_after ? length : UINT16_MAX);
    return NEVER;
}
