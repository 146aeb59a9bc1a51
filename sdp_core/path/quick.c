#include "sdp_core/path/quick.h"

#include <sys/uio.h>

enum { FILE_PIECE = 128 << 10 };

ssize_t quick_deliver_signals(ssize_t result)
{
    deferral_admit();
    return result;
}

ssize_t quick_send(int fd, void *bytes, size_t count, int flags, struct direction *direction, slow_call *slow)
{
    struct channel *channel;
    if (!direction->fast || count - 1 >= SMALL_SEND - 1 || !bytes || !(channel = quick_enter(direction, fd)))
        return slow(fd, bytes, count, flags);
    if (UNLIKELY(!quick_may_send(channel, count))) {
        quick_give_up(direction);
        return slow(fd, bytes, count, flags);
    }
    uint64_t from = channel->out.end;
    channel->out.end = from + count;
    ring_write(&channel->out_ring, from, bytes, count);
    channel->path->publish(channel, from);
    return quick_leave(direction, count);
}

ssize_t quick_send_file(int fd, int file, off_t offset, size_t count, int flags, struct direction *direction)
{
    struct channel *channel = quick_enter(direction, fd);
    if (!channel) {
        deferral_admit();
        return 0;
    }
    const struct ring *ring = &channel->out_ring;
    uint64_t from = channel->out.end;
    size_t index = ring_index(ring, from);
    count = least(least(count, FILE_PIECE), ring->size - index);
    if (!quick_may_send(channel, count))
        channel->path->collect_credit(channel);
    count = least(count, channel->window - least(channel->window, from - channel->out.acked));
    struct iovec piece = {ring->bytes + index, count};
    long length = count && quick_may_send(channel, count) ? SYS(preadv2, file, &piece, 1, offset, 0, flags) : 0;
    if (length <= 0) {
        quick_give_up(direction);
        deferral_admit();
        return length;
    }
    channel->out.end = from + (size_t)length;
    channel->path->publish(channel, from);
    return quick_leave(direction, (size_t)length);
}

ssize_t quick_receive(int fd, void *bytes, size_t count, int flags, struct direction *direction, slow_call *slow)
{
    struct channel *channel;
    if (!direction->fast || !count || !bytes || !(channel = quick_enter(direction, fd)))
        return slow(fd, bytes, count, flags);
    /* A return can cut a long take short of what a peek has shown, and only `slow` waits for the rest. */
    size_t taken = channel->in.shown > channel->in.consumed ? 0 : channel->path->take(channel, bytes, count);
    if (taken)
        return quick_leave(direction, taken);
    quick_give_up(direction);
    return slow(fd, bytes, count, flags);
}
