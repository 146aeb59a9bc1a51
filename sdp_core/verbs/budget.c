#include "sdp_core/verbs/budget.h"

#include "common/input/environment.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/memory_limits.h"

#define EXHAUSTED_TIME (10 * SECOND)

/* A channel's mappings are its rings, and the send queue that an adapter's driver maps. */
enum { MAX_CHANNELS = 8192, MAPPINGS_A_CHANNEL = 2 };

/* In sixteenths of the limit. The rest is for completion queues, zero-copy and the program. */
enum { SHARE_OF_ALL = 14, SHARE_OF_CHANNELS = 13, SHARE_OF_RINGS = 8 };

static LIST_HEAD(, verbs_channel) charged;
static size_t count, mapped, pinned_in_rings, ceiling;
static uint64_t ceiling_ends;

static bool may_pin(size_t channels, size_t in_rings)
{
    size_t sixteenth = memory_lock_limit() / 16, in_channels = channels * PINNED_BY_CHANNEL;
    return in_channels <= SHARE_OF_CHANNELS * sixteenth && in_rings <= SHARE_OF_RINGS * sixteenth &&
           in_channels + in_rings <= SHARE_OF_ALL * sixteenth;
}

unsigned budget_share_of_adapter(const struct ibv_device_attr *limits, unsigned ranks)
{
    /* Its control block, its rings, and a share of the few that zero-copy calls hold. */
    enum { REGIONS_A_CHANNEL = 5 };
    size_t channels =
        least(least((size_t)limits->max_qp, (size_t)limits->max_pd), (size_t)limits->max_mr / REGIONS_A_CHANNEL);
    return (unsigned)((channels - channels / 4) / ranks);
}

bool budget_adapter_has_room(const struct adapter *adapter)
{
    unsigned load = 0;
    for (unsigned i = 0; i < adapter->limits.phys_port_cnt; i++)
        load += adapter->ports[i].load;
    return load < budget_share_of_adapter(&adapter->limits, environment_local_ranks());
}

bool budget_has_memory(void)
{
    if (count >= MAX_CHANNELS || (count >= ceiling && clock_now() < ceiling_ends))
        return false;
    return may_pin(count + 1, pinned_in_rings) && memory_limits_allow(memory_size(conf_settings()->ring_size));
}

bool budget_has_room(void)
{
    struct port *ports[MAX_PORTS];
    return budget_has_memory() && (!ports_by_preference(ports, 0) || budget_adapter_has_room(ports[0]->adapter));
}

void budget_exhausted(void)
{
    ceiling = count;
    ceiling_ends = clock_now() + EXHAUSTED_TIME;
}

void budget_charge(struct verbs_channel *self)
{
    LIST_INSERT_HEAD(&charged, self, budget_link);
    mapped += memory_size(self->channel.in_ring.size);
    memory_in_rings += memory_size(self->channel.in_ring.size);
    mappings_for_rings += MAPPINGS_A_CHANNEL;
    count++;
}

void budget_refund(struct verbs_channel *self)
{
    LIST_REMOVE(self, budget_link);
    mapped -= memory_size(self->channel.in_ring.size);
    memory_in_rings -= memory_size(self->channel.in_ring.size);
    mappings_for_rings -= MAPPINGS_A_CHANNEL;
    count--;
}

bool budget_charge_ring(size_t size)
{
    bool has_room = may_pin(count, pinned_in_rings + size);
    if (has_room)
        pinned_in_rings += size;
    return has_room;
}

void budget_refund_ring(size_t size)
{
    pinned_in_rings -= size;
}

void budget_forked(void)
{
    LIST_INIT(&charged);
    memory_in_rings -= mapped;
    mappings_for_rings -= count * MAPPINGS_A_CHANNEL;
    mapped = pinned_in_rings = count = ceiling_ends = 0;
}

void budget_count_routes(const struct verbs_channel *self, unsigned users[1 << MAX_LMC])
{
    list_for_each (other, LIST_FIRST(&charged), budget_link.le_next)
        if (other != self && other->queue_pair.port == self->queue_pair.port &&
            address_same_host(&other->queue_pair.peer, &self->queue_pair.peer))
            users[other->queue_pair.lid_offset]++;
}
