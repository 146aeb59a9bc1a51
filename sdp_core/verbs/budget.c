#include "sdp_core/verbs/budget.h"

#include "sdp_core/base/clock.h"
#include "sdp_core/base/memory_limits.h"

/* Among thousands, even a busy connection waits seconds for its turn: they must not keep changing places. */
#define IDLE_TIME (4 * SECOND)
#define EVICTION_INTERVAL SECOND
#define EXHAUSTED_TIME (10 * SECOND)

/* Each takes two or three of the process's 65,530 mappings. */
enum { MAX_CHANNELS = 8192 };

static LIST_HEAD(, verbs_channel) charged;
static size_t pinned, count, ceiling;
static uint64_t ceiling_ends, next_eviction;

bool budget_has_room(void)
{
    size_t wanted = pinned + memory_size(conf_settings()->ring_size);
    if (count >= MAX_CHANNELS || (wanted > ceiling && clock_now() < ceiling_ends))
        return false;
    /* A quarter is left for queues, zero-copy and the program. */
    size_t limit = memory_lock_limit();
    return wanted <= limit - limit / 4 && memory_limits_allow(wanted - pinned);
}

void budget_exhausted(void)
{
    ceiling = pinned;
    ceiling_ends = clock_now() + EXHAUSTED_TIME;
}

bool budget_make_room(void)
{
    uint64_t now = clock_now();
    if (now < next_eviction)
        return false;
    struct verbs_channel *idlest = NULL;
    list_for_each (other, LIST_FIRST(&charged), budget.link.le_next) {
        lock_take(&other->sender.lock);
        uint64_t traffic = other->sender.published + other->receiver.inbox.received + other->receiver.inbox.taken;
        lock_drop(&other->sender.lock);
        if (traffic != other->budget.traffic_seen) {
            other->budget.traffic_seen = traffic;
            other->budget.idle_since = now;
        }
        if (other->state == CHANNEL_OPEN && !other->budget.giving_way && now - other->budget.idle_since >= IDLE_TIME &&
            (!idlest || other->budget.idle_since < idlest->budget.idle_since))
            idlest = other;
    }
    if (idlest) {
        next_eviction = now + EVICTION_INTERVAL;
        idlest->budget.giving_way = true;
        path_events.evict(&idlest->channel);
    }
    return idlest;
}

void budget_charge(struct verbs_channel *self)
{
    LIST_INSERT_HEAD(&charged, self, budget.link);
    self->budget.idle_since = clock_now();
    pinned += memory_size(self->channel.in_ring.size);
    memory_in_rings += memory_size(self->channel.in_ring.size);
    count++;
}

void budget_refund(struct verbs_channel *self)
{
    LIST_REMOVE(self, budget.link);
    pinned -= memory_size(self->channel.in_ring.size);
    memory_in_rings -= memory_size(self->channel.in_ring.size);
    count--;
}

void budget_forked(void)
{
    LIST_INIT(&charged);
    memory_in_rings -= pinned;
    pinned = count = ceiling_ends = 0;
}

void budget_count_routes(const struct verbs_channel *self, unsigned users[1 << MAX_LMC])
{
    list_for_each (other, LIST_FIRST(&charged), budget.link.le_next)
        if (other != self && other->queue_pair.port == self->queue_pair.port &&
            address_same_host(&other->queue_pair.peer, &self->queue_pair.peer))
            users[other->queue_pair.lid_offset]++;
}
