#include "sdp_core/verbs/budget.h"

#include "sdp_core/base/clock.h"
#include "sdp_core/base/memory_limits.h"

#define EXHAUSTED_TIME (10 * SECOND)

/* A channel's mappings are its rings, and the send queue that an adapter's driver maps. */
enum { MAX_CHANNELS = 8192, MAPPINGS_A_CHANNEL = 2 };

static LIST_HEAD(, verbs_channel) charged;
static size_t pinned, count, ceiling;
static uint64_t ceiling_ends;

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

void budget_charge(struct verbs_channel *self)
{
    LIST_INSERT_HEAD(&charged, self, budget_link);
    pinned += memory_size(self->channel.in_ring.size);
    memory_in_rings += memory_size(self->channel.in_ring.size);
    mappings_for_rings += MAPPINGS_A_CHANNEL;
    count++;
}

void budget_refund(struct verbs_channel *self)
{
    LIST_REMOVE(self, budget_link);
    pinned -= memory_size(self->channel.in_ring.size);
    memory_in_rings -= memory_size(self->channel.in_ring.size);
    mappings_for_rings -= MAPPINGS_A_CHANNEL;
    count--;
}

void budget_forked(void)
{
    LIST_INIT(&charged);
    memory_in_rings -= pinned;
    mappings_for_rings -= count * MAPPINGS_A_CHANNEL;
    pinned = count = ceiling_ends = 0;
}

void budget_count_routes(const struct verbs_channel *self, unsigned users[1 << MAX_LMC])
{
    list_for_each (other, LIST_FIRST(&charged), budget_link.le_next)
        if (other != self && other->queue_pair.port == self->queue_pair.port &&
            address_same_host(&other->queue_pair.peer, &self->queue_pair.peer))
            users[other->queue_pair.lid_offset]++;
}
