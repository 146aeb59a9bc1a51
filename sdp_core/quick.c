#include "sdp_core/quick.h"

#include "sdp_core/stream.h"

ssize_t quick_deliver_signals(ssize_t result)
{
    guard_admit();
    return result;
}

ssize_t quick_send(int fd, void *bytes, size_t count, int flags, struct connection *c, slow_call *slow)
{
    struct channel *channel;
    if (!c->out.fast || count - 1 >= SMALL_SEND - 1 || !bytes || !(channel = quick_enter(&c->out)))
        return slow(fd, bytes, count, flags);
    uint64_t from = channel->out.end;
    if (UNLIKELY(atomic_load_explicit(channel->signals, memory_order_relaxed) & SIGNAL_NEWS ||
                 from + count - channel->out.acked > channel->window)) {
        quick_give_up(&c->out);
        return slow(fd, bytes, count, flags);
    }
    channel->out.end = from + count;
    ring_write(&channel->out_ring, from, bytes, count);
    channel->path->publish(channel, from);
    return quick_leave(&c->out, count);
}

ssize_t quick_receive(int fd, void *bytes, size_t count, int flags, struct connection *c, slow_call *slow)
{
    return quick_receive_by(NULL, fd, bytes, count, flags, c, slow);
}
