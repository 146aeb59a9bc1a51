#include "sdp_core/stream/watchers.h"

void watchers_init(struct watchers *w)
{
    LIST_INIT(&w->list);
    LIST_INIT(&w->registrations);
    w->kernel_registrations = w->blocked_sends = 0;
    w->wait_was_seen = false;
}

void watchers_add(struct watchers *w, struct watcher *watcher)
{
    lock_take(&w->lock);
    LIST_INSERT_HEAD(&w->list, watcher, link);
    lock_drop(&w->lock);
}

void watchers_remove(struct watchers *w, struct watcher *watcher)
{
    lock_take(&w->lock);
    LIST_REMOVE(watcher, link);
    lock_drop(&w->lock);
}

bool watchers_exist(struct watchers *w)
{
    lock_take(&w->lock);
    bool exist = !LIST_EMPTY(&w->list);
    lock_drop(&w->lock);
    return exist;
}

void watchers_wake(struct watchers *w)
{
    lock_take(&w->lock);
    list_for_each (watcher, LIST_FIRST(&w->list), link.le_next)
        watcher->wake(watcher);
    lock_drop(&w->lock);
}

void watchers_wake_unaware(struct watchers *w, uint64_t end)
{
    lock_take(&w->lock);
    list_for_each (watcher, LIST_FIRST(&w->list), link.le_next)
        if (atomic_load_explicit(&watcher->arrivals_seen, memory_order_relaxed) < end)
            watcher->wake(watcher);
    lock_drop(&w->lock);
}

void watchers_forked(struct watchers *w)
{
    lock_drop(&w->lock);
    LIST_INIT(&w->list);
}
