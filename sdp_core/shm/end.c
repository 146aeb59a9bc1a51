/* One end's hold on a channel's memory: laying the channel over it, and telling the other end of a change. */
#include "sdp_core/shm/doorbells.h"
#include "sdp_core/shm/shm.h"
#include "sdp_core/sleep/wait.h"

void shm_attach(struct shm_channel *shm, void *memory, size_t ring_size)
{
    size_t own = shm->rendezvous->role == ROLE_SERVER;
    char *rings = (char *)memory + SHM_HEADER_SIZE;
    shm->header = memory;
    shm->mapped_size = shm_channel_size(ring_size);
    shm->out = &shm->header->lanes[own];
    shm->in = &shm->header->lanes[!own];
    shm->channel.out_ring = (struct ring){rings + own * ring_size, ring_size};
    shm->channel.in_ring = (struct ring){rings + !own * ring_size, ring_size};
    shm->channel.signals = &shm->out->signals;
    shm->hung_up = false;
    /* A sleeper may reach its futex after the channel has gone, and must not find the same value in what came next. */
    atomic_fetch_add(&shm->in->futex, (uint32_t)clock_now() | 1U << 31);
}

/* A forked child cannot, and a claim has nobody to ring yet. */
static bool can_ring(const struct shm_channel *shm)
{
    return shm->peer && shm->is_open;
}

static void ring(const struct shm_channel *shm, uint64_t doorbells)
{
    if (doorbells >> FUTEX_DOORBELL)
        futex_ring(&shm->out->futex);
    doorbells_ring(shm->peer, doorbells, shm->their_id);
}

void shm_ring_sleepers(const struct shm_channel *shm, _Atomic uint64_t *sleepers)
{
    uint64_t doorbells = can_ring(shm) ? atomic_exchange(sleepers, 0) : 0;
    if (doorbells) {
        ring(shm, doorbells);
        wait_note_woken_peer();
    }
}

void shm_tell(const struct shm_channel *shm)
{
    shm->in->signals |= SIGNAL_PEER_CHANGED;
    if (!can_ring(shm) || shm->in->state == END_CLOSED)
        return;
    uint64_t sleepers = atomic_exchange(&shm->out->await_bytes, 0) | atomic_exchange(&shm->out->await_room, 0);
    ring(shm, SERVICE_DOORBELL | sleepers);
}

void shm_hang_up(struct shm_channel *shm, enum end_state state)
{
    shm->out->state = state;
    if (!shm->hung_up)
        shm_tell(shm);
    shm->hung_up = true;
}
