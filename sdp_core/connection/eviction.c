#include "sdp_core/connection/eviction.h"

#include "sdp_core/connection/activity.h"

enum { GROUP_BITS = 7, GROUPS = 1 << GROUP_BITS };
/* Calls a second below which a connection has no claim to another's room; and how much busier it must be. */
enum { BUSY_RATE = 32, ADVANTAGE = 4 };
/* These keep connections from changing places all the time. */
#define EVICTION_INTERVAL (100 * MILLISECOND)
#define SURVEY_INTERVAL (500 * MILLISECOND)
#define SHORTEST_STAY SECOND
#define FIRST_PAUSE (4 * SECOND)
enum { MOST_DOUBLINGS = 6 };
/* Longer than the peer pauses between two attempts. */
#define RESERVATION_TIME (3 * SECOND)

/* The moved connections of one peer, or of a few whose addresses hash alike. */
struct group {
    unsigned count;
    struct connection *slowest; /* of those that may be evicted */
    uint64_t slowest_rate;
};

static struct group groups[GROUPS];
static uint64_t surveyed_at, evicted_at;
static struct {
    const struct connection *holder;
    enum reason limit;
} reservation;

/* A client tells servers apart by their ports too. */
static struct group *group_of(const struct connection *c)
{
    const struct rendezvous *r = &c->stream.rendezvous;
    return &groups[address_hash_host(&r->peer, r->role == ROLE_CLIENT ? address_port(&r->peer) : 0) >>
                   (64 - GROUP_BITS)];
}

static void survey(const struct path *path, uint64_t now)
{
    memset(groups, 0, sizeof groups);
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (!c->stream.channel || c->stream.returning || (path && c->stream.channel->path != path))
            continue;
        struct group *group = group_of(c);
        uint64_t rate = activity_rate(c, now);
        group->count++;
        if (now >= c->policy.moved_at + SHORTEST_STAY && (!group->slowest || rate < group->slowest_rate))
            *group = (struct group){group->count, c, rate};
    }
    surveyed_at = now;
}

static bool is_crowded_out(unsigned count, unsigned by)
{
    return ADVANTAGE * count + 1 < by;
}

static bool must_give_way(const struct group *group, const struct group *to, uint64_t rate)
{
    if (is_crowded_out(to->count, group->count))
        return true;
    bool would_take_it_back =
        group != to && group->slowest_rate >= BUSY_RATE && is_crowded_out(group->count - 1, to->count + 1);
    return ADVANTAGE * group->slowest_rate <= rate && !would_take_it_back;
}

static struct connection *choose_victim(const struct connection *candidate, uint64_t rate)
{
    const struct group *own = group_of(candidate), *chosen = NULL;
    for (const struct group *group = groups; group < groups + GROUPS; group++)
        if (group->slowest && must_give_way(group, own, rate) &&
            (!chosen || group->slowest_rate < chosen->slowest_rate))
            chosen = group;
    return chosen ? chosen->slowest : NULL;
}

bool eviction_make_room(struct connection *c, enum reason limit, const struct path *path, uint64_t now)
{
    uint64_t rate = most(activity_rate(c, now), c->stream.move_required ? BUSY_RATE : 0);
    if (rate < BUSY_RATE || now < c->policy.evicts_after || now < evicted_at + EVICTION_INTERVAL)
        return false;
    /* An old survey is good enough to turn thousands away, but its connections may be gone. */
    if (now < surveyed_at + SURVEY_INTERVAL && !choose_victim(c, rate))
        return false;
    survey(path, now);
    struct connection *victim = choose_victim(c, rate);
    if (!victim)
        return false;
    victim->stream.returning = limit;
    work_schedule(&victim->stream.work);
    evicted_at = now;
    reservation.holder = c;
    reservation.limit = limit;
    /* The room may go unused, as when the peer has no library. */
    c->policy.evicts_after = now + (FIRST_PAUSE << least(c->policy.evictions++, MOST_DOUBLINGS));
    return true;
}

enum reason eviction_obstacle(const struct connection *c, uint64_t now)
{
    bool is_reserved = reservation.holder && reservation.holder != c && now < evicted_at + RESERVATION_TIME;
    return is_reserved && !c->stream.move_required ? reservation.limit : REASON_NONE;
}

void eviction_forget(const struct connection *c)
{
    if (reservation.holder == c)
        reservation.holder = NULL;
}
