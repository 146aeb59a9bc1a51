/* poll over many moved sockets, most of them idle. Looking at each would cost more than the kernel's poll does. So one
 * that had nothing to report is left armed, and is skipped until something wakes it, as in an epoll set. */
#ifndef SDP_POLL_POLL_CACHE_H
#define SDP_POLL_POLL_CACHE_H

#include "sdp_core/poll/poll.h"

enum { POLL_CACHE_FEWEST = 64, POLL_CACHE_BLOCK = 1024, POLL_CACHE_BLOCKS = 256 };

/* By descriptor. A state is not 0 while its watcher is linked to the connection, and changes under the watchers' lock.
 */
struct poll_cache_block {
    _Atomic uint16_t states[POLL_CACHE_BLOCK]; /* mostly the events for which the socket is armed and idle */
    struct poll_cache_entry {
        struct watcher watcher;
        _Atomic uint16_t *state;
    } entries[POLL_CACHE_BLOCK];
};

extern struct poll_cache_block *_Atomic poll_cache_blocks[POLL_CACHE_BLOCKS] __attribute__((visibility("hidden")));

/* Not 0 only for a managed connection. */
static inline unsigned poll_cache_state(int fd)
{
    unsigned index = (unsigned)fd / POLL_CACHE_BLOCK;
    const struct poll_cache_block *block = index < POLL_CACHE_BLOCKS ? poll_cache_blocks[index] : NULL;
    return block ? block->states[(unsigned)fd % POLL_CACHE_BLOCK] : 0;
}

/* As poll_descriptors, which it becomes for a short array, or while another thread is using the cache. */
long poll_with_cache(struct pollfd *fds, size_t count, poll_lookup *lookup, struct wait *wait);

void poll_cache_forked(void);

#endif
