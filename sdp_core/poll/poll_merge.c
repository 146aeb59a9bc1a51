#include "sdp_core/poll/poll_merge.h"

#include <string.h>

#include "sdp_core/base/scratch.h"

enum { SLOTS_AN_ENTRY = 2 };

struct poll_merge *poll_merge_create(size_t capacity)
{
    struct poll_merge *merge =
        scratch_take(sizeof *merge + capacity * (sizeof(struct pollfd) + (1 + SLOTS_AN_ENTRY) * sizeof(unsigned)));
    if (!merge)
        return NULL;
    merge->merged = (struct pollfd *)(merge + 1);
    merge->places = (unsigned *)(merge->merged + capacity);
    merge->slots = merge->places + capacity;
    return merge;
}

static unsigned place_of(struct poll_merge *merge, size_t slot_count, int fd)
{
    size_t slot = (size_t)fd % slot_count;
    while (merge->slots[slot] && merge->merged[merge->slots[slot] - 1].fd != fd)
        slot = (slot + 1) % slot_count;
    if (!merge->slots[slot]) {
        merge->merged[merge->count++] = (struct pollfd){.fd = fd};
        merge->slots[slot] = (unsigned)merge->count;
    }
    return merge->slots[slot] - 1;
}

void poll_merge_gather(struct poll_merge *merge, const struct pollfd *fds, size_t count)
{
    merge->count = 0;
    memset(merge->slots, 0, SLOTS_AN_ENTRY * count * sizeof *merge->slots);
    for (size_t i = 0; i < count; i++) {
        if (fds[i].fd < 0)
            continue;
        merge->places[i] = place_of(merge, SLOTS_AN_ENTRY * count, fds[i].fd);
        struct pollfd *entry = &merge->merged[merge->places[i]];
        entry->events = (short)(entry->events | fds[i].events);
    }
}

void poll_merge_scatter(const struct poll_merge *merge, struct pollfd *fds, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int events = fds[i].fd < 0 ? 0 : merge->merged[merge->places[i]].revents;
        fds[i].revents = (short)(events & (fds[i].events | POLLERR | POLLHUP | POLLNVAL));
    }
}
