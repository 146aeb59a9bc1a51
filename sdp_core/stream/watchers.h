/* Those who wait for a connection: sleeping calls, and its registrations in epoll sets. */
#ifndef SDP_STREAM_WATCHERS_H
#define SDP_STREAM_WATCHERS_H

#include <stdint.h>

#include "sdp_core/base/list.h"
#include "sdp_core/base/lock.h"

/* Woken when the connection's readiness may have changed. */
struct watcher {
    void (*wake)(struct watcher *watcher);
    _Atomic uint64_t arrivals_seen; /* the end of the input at its last look; UINT64_MAX if it needs no telling */
    LIST_ENTRY(watcher) link;
};

struct watchers {
    struct lock lock;
    LIST_HEAD(, watcher) list;
    LIST_HEAD(, registration) registrations; /* changed under the control lock too */

    /* Under no lock. */
    atomic_uint kernel_registrations; /* where only the kernel can wake the waiter */
    atomic_uint blocked_sends;
    atomic_bool wait_was_seen;
};

void watchers_init(struct watchers *watchers); /* leaves the lock alone, which a stale pointer may hold */
void watchers_add(struct watchers *watchers, struct watcher *watcher);
void watchers_remove(struct watchers *watchers, struct watcher *watcher);
bool watchers_exist(struct watchers *watchers);
void watchers_wake(struct watchers *watchers);
/* The program has been shown the input up to `end`. The path's wake-up comes after the bytes, and may be too late for
 * the program's next wait. */
void watchers_wake_unaware(struct watchers *watchers, uint64_t end);
void watchers_forked(struct watchers *watchers);

#endif
