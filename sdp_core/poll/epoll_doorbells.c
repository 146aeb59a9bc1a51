/* The doorbells that hang in one of the program's epoll sets. Edge-triggered, they cost a sleeper no call but its
 * sleep. Another process that holds the set could consume an edge, so after a fork they are level-triggered. */
#include "sdp_core/base/pool.h"
#include "sdp_core/poll/epoll_set.h"

enum { TABLE_SIZE = EPOLL_SET_MOST_DOORBELLS * sizeof(struct doorbell *) };

static long control(const struct epoll_set *set, int operation, const struct doorbell *doorbell, size_t slot)
{
    struct epoll_event event = {EPOLLIN | (set->is_shared ? 0 : EPOLLET), {.u64 = EPOLL_SET_TAG + 1 + slot}};
    return SYS(epoll_ctl, set->fd, operation, doorbell->fd, &event);
}

/* A slot is free once its doorbell's peer has gone. */
static bool is_in_use(const struct epoll_set *set, size_t slot)
{
    return slot < set->doorbell_slots && doorbell_is_leased_to(set->doorbells[slot], &set->alarm);
}

bool epoll_doorbells_hang(void *argument, struct doorbell *doorbell)
{
    struct epoll_set *set = argument;
    size_t slot = 0;
    while (is_in_use(set, slot))
        slot++;
    if (slot == EPOLL_SET_MOST_DOORBELLS || (!set->doorbells && !(set->doorbells = pages_take(TABLE_SIZE))) ||
        control(set, EPOLL_CTL_ADD, doorbell, slot))
        return false;
    set->doorbells[slot] = doorbell;
    set->doorbell_slots = most(set->doorbell_slots, slot + 1);
    return true;
}

void epoll_doorbells_answer(struct epoll_set *set, uint64_t tag)
{
    size_t slot = tag - EPOLL_SET_TAG - 1;
    if (is_in_use(set, slot))
        doorbell_answer(set->doorbells[slot], set->is_shared ? DOORBELL_READABLE : DOORBELL_EDGE);
}

void epoll_doorbells_sweep(struct epoll_set *set)
{
    for (size_t slot = 0; slot < set->doorbell_slots; slot++)
        if (is_in_use(set, slot))
            doorbell_answer(set->doorbells[slot], DOORBELL_UNASKED);
}

static void control_all(struct epoll_set *set, int operation)
{
    for (size_t slot = 0; slot < set->doorbell_slots; slot++)
        if (is_in_use(set, slot))
            control(set, operation, set->doorbells[slot], slot);
}

void epoll_doorbells_share(struct epoll_set *set)
{
    if (set->is_shared)
        return;
    set->is_shared = true;
    control_all(set, EPOLL_CTL_MOD);
}

void epoll_doorbells_take_down(struct epoll_set *set)
{
    control_all(set, EPOLL_CTL_DEL);
    if (set->doorbells)
        pages_give(set->doorbells, TABLE_SIZE);
    set->doorbells = NULL;
    set->doorbell_slots = 0;
}
