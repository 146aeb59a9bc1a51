/* Messages that fit inline, served without a call or a loop. Whatever is at all unusual goes on to quick.c. */
#include "sdp_core/path/quick.h"
#include "sdp_core/shm/shm.h"

/* 1 to SHM_INLINE_SIZE bytes, by moves that overlap. With `twice`, to `second` as well. */
static inline __attribute__((always_inline)) void copy(char *first, const char *from, size_t count, bool twice,
                                                       char *second)
{
#define MOVE(at, size)                          \
    do {                                        \
        char chunk[size];                       \
        memcpy(chunk, from + (at), size);       \
        memcpy(first + (at), chunk, size);      \
        if (twice)                              \
            memcpy(second + (at), chunk, size); \
    } while (0)
    if (LIKELY(count - 8 <= 8)) {
        MOVE(0, 8);
        MOVE(count - 8, 8);
    } else if (count > 16) {
        MOVE(0, 16);
        if (count > 32)
            MOVE(16, 16);
        MOVE(count - 16, 16);
    } else if (count >= 4) {
        MOVE(0, 4);
        MOVE(count - 4, 4);
    } else {
        MOVE(0, 1);
        if (count > 1)
            MOVE(count - 2, 2);
    }
}

static __attribute__((noinline)) ssize_t ring_and_leave(struct shm_channel *shm, struct direction *direction,
                                                        size_t count, bool has_sent)
{
    shm_ring_sleepers(shm, has_sent ? &shm->out->await_bytes : &shm->out->await_room);
    return quick_leave(direction, count);
}

static inline __attribute__((always_inline)) ssize_t send_unstamped(struct shm_channel *shm, const void *bytes,
                                                                    size_t count, struct direction *direction)
{
    struct lane *lane = shm->out;
    uint64_t from = shm->channel.out.end;
    char *at = (char *)(shm->tiny_base + from);
    atomic_store_explicit(&lane->inline_from, from, memory_order_relaxed);
    atomic_thread_fence(memory_order_release); /* inline_from before the inline data */
    copy(at, bytes, count, true, lane->inline_data);
    shm->channel.out.end = from + count;
    if (UNLIKELY(shm_announce(lane, from + count)))
        return ring_and_leave(shm, direction, count, true);
    return quick_leave(direction, count);
}

static __attribute__((noinline)) ssize_t send_stamped(struct shm_channel *shm, const void *bytes, size_t count,
                                                      struct direction *direction)
{
    shm_stamp(shm->out);
    return send_unstamped(shm, bytes, count, direction);
}

ssize_t shm_send_tiny(int fd, void *bytes, size_t count, int flags, struct direction *direction, slow_call *slow)
{
    struct channel *channel;
    if (UNLIKELY(count - 1 >= SHM_INLINE_SIZE || !bytes || !(channel = quick_enter(direction, fd))))
        return quick_send(fd, bytes, count, flags, direction, slow);
    struct shm_channel *shm = shm_of(channel);
    if (UNLIKELY(channel->path != &shm_path || channel->out.end >= shm->tiny_limit ||
                 atomic_load_explicit(&shm->out->signals, memory_order_relaxed) & SIGNAL_PEER_CHANGED)) {
        quick_give_up(direction);
        return quick_send(fd, bytes, count, flags, direction, slow);
    }
    if (shm_wants_stamp(shm->out, channel->out.end))
        return send_stamped(shm, bytes, count, direction);
    return send_unstamped(shm, bytes, count, direction);
}

static inline ssize_t leave_having_taken(struct shm_channel *shm, struct direction *direction, size_t count)
{
    if (UNLIKELY(shm_writer_awaits_us(shm)))
        return ring_and_leave(shm, direction, count, false);
    return quick_leave(direction, count);
}

/* With the lock held: a few of the bytes that an earlier look found. */
static __attribute__((noinline)) ssize_t receive_known(int fd, void *bytes, size_t count, int flags,
                                                       struct direction *direction, slow_call *slow)
{
    struct channel *channel = atomic_load_explicit(&direction->fast, memory_order_relaxed);
    struct shm_channel *shm = shm_of(channel);
    size_t index = ring_index(&channel->in_ring, channel->in.consumed);
    if (channel->path == &shm_path && count - 1 < SHM_INLINE_SIZE && count <= shm->arrived - channel->in.consumed &&
        index + count <= channel->in_ring.size) {
        copy(bytes, channel->in_ring.bytes + index, count, false, NULL);
        if (shm_advance(shm, channel->in.consumed + count))
            return leave_having_taken(shm, direction, count);
    }
    quick_give_up(direction);
    return quick_receive(fd, bytes, count, flags, direction, slow);
}

/* One whole message, with nothing before or behind it. */
ssize_t shm_receive_tiny(int fd, void *bytes, size_t count, int flags, struct direction *direction, slow_call *slow)
{
    struct channel *channel;
    if (UNLIKELY(!bytes || !(channel = quick_enter(direction, fd))))
        return quick_receive(fd, bytes, count, flags, direction, slow);
    struct shm_channel *shm = shm_of(channel);
    uint64_t from = channel->in.consumed;
    if (UNLIKELY(channel->path != &shm_path || shm->arrived != from || shm->one_way_reads >= ONE_WAY_READS))
        return receive_known(fd, bytes, count, flags, direction, slow);
    /* Only a failure needs these again. On the stack they leave enough registers that none has to be saved. */
    volatile int kept_fd = fd, kept_flags = flags;
    slow_call *volatile kept_slow = slow;
    volatile size_t kept_count = count;
    struct lane *lane = shm->in;
    size_t length = atomic_load_explicit(&lane->end, memory_order_acquire) - from;
    if (LIKELY(length <= count && (LIKELY(length - 8 <= 8) || length - 1 < SHM_INLINE_SIZE))) {
        copy(bytes, lane->inline_data, length, false, NULL);
        atomic_thread_fence(memory_order_acquire); /* the inline data before inline_from */
        if (LIKELY(atomic_load_explicit(&lane->inline_from, memory_order_relaxed) == from &&
                   shm_advance(shm, from + length))) {
            shm->arrived = from + length;
            return leave_having_taken(shm, direction, length);
        }
    }
    quick_give_up(direction);
    return quick_receive(kept_fd, bytes, kept_count, kept_flags, direction, kept_slow);
}
