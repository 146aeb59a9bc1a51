/* The hot path: a small send or receive on a moved connection. A wrapper jumps to its direction's `quick` call, which
 * either does the whole job or jumps on to `slow` with the same arguments. So nothing is saved on the way. */
#ifndef SDP_PATH_QUICK_H
#define SDP_PATH_QUICK_H

#include "sdp_core/base/deferral.h"
#include "sdp_core/path/direction.h"

enum { SMALL_SEND = 4096 };

/* For any path, and for a connection on TCP. A send is all or nothing. */
quick_call quick_send, quick_receive;

/* Reads a piece of a regular file straight into the ring. That is under the direction's lock, so with preadv2's
 * `flags` it must not wait. Returns the read's negative errno; or 0 for whatever only a send can see to: a wait, an
 * error, the end of the file, or a direction that is not simply on its ring. */
ssize_t quick_send_file(int fd, int file, off_t offset, size_t count, int flags, struct direction *direction);

/* Defers signals and takes the direction's lock. NULL, with neither, unless the ring can serve it at once. */
static inline struct channel *quick_enter(struct direction *direction, int fd)
{
    deferral_enter();
    if (LIKELY(lock_try(&direction->lock))) {
        struct channel *channel = atomic_load_explicit(&direction->fast, memory_order_relaxed);
        if (LIKELY(channel && direction->fd == fd))
            return channel;
        lock_drop(&direction->lock);
    }
    deferral_step_out();
    return NULL;
}

/* Before a jump to `slow`, which lets in any signal that was held back. */
static inline void quick_give_up(struct direction *direction)
{
    lock_drop(&direction->lock);
    deferral_step_out();
}

static inline bool quick_may_send(const struct channel *channel, size_t count)
{
    return !(atomic_load_explicit(channel->signals, memory_order_relaxed) & SIGNAL_PEER_CHANGED) &&
           channel->out.end + count - channel->out.acked <= channel->window;
}

ssize_t quick_deliver_signals(ssize_t result);

static inline ssize_t quick_leave(struct direction *direction, size_t result)
{
    direction_count_call(direction);
    quick_give_up(direction);
    return UNLIKELY(deferral.deferred) ? quick_deliver_signals((ssize_t)result) : (ssize_t)result;
}

#endif
