/* Messages that fit the echo, served without a call or a loop. Whatever is at all unusual goes on to quick.c. */
#include "sdp_core/quick.h"
#include "sdp_core/shm/shm.h"

/* 1 to SHM_ECHO_SIZE bytes, by moves that overlap. With `twice`, to `second` as well. */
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
        MOVE(count / 2 - 8, 16);
        MOVE(count - 16, 16);
    } else if (count >= 4) {
        MOVE(0, 4);
        MOVE(count - 4, 4);
    } else {
        MOVE(0, 1);
        MOVE(count / 2, 1);
        MOVE(count - 1, 1);
    }
}

static __attribute__((noinline)) ssize_t ring_and_leave(struct shm_channel *shm, struct direction *direction,
                                                        size_t count, uint32_t wish)
{
    shm_ring_if_wished(shm, wish);
    return quick_leave(direction, count);
}

ssize_t shm_send_tiny(int fd, void *bytes, size_t count, int flags, struct connection *c, slow_call *slow)
{
    struct channel *channel;
    if (UNLIKELY(count - 1 >= SHM_ECHO_SIZE || !bytes || !(channel = quick_enter(&c->out))))
        return quick_send(fd, bytes, count, flags, c, slow);
    struct shm_channel *shm = shm_of(channel);
    if (UNLIKELY(channel->path != &shm_path || channel->out.end >= shm->tiny_limit ||
                 atomic_load_explicit(&shm->out->signals, memory_order_relaxed) & SIGNAL_NEWS)) {
        quick_give_up(&c->out);
        return quick_send(fd, bytes, count, flags, c, slow);
    }
    struct lane *lane = shm->out;
    uint64_t from = channel->out.end;
    char *at = (char *)(shm->tiny_base + from);
    atomic_store_explicit(&lane->echo_from, from, memory_order_relaxed);
    atomic_thread_fence(memory_order_release); /* echo_from before the echo */
    copy(at, bytes, count, true, lane->echo);
    channel->out.end = from + count;
    if (UNLIKELY(shm_announce(lane, at, from + count)))
        return ring_and_leave(shm, &c->out, count, RING_ON_BYTES);
    return quick_leave(&c->out, count);
}

/* How many bytes it copied; 0 if they are not to be had this simply. */
static inline size_t copy_next(struct shm_channel *shm, void *bytes, size_t count)
{
    uint64_t consumed = shm->channel.in.consumed;
    if (shm->arrived - consumed >= count) {
        const struct ring *ring = &shm->channel.in_ring;
        if (count - 1 >= SHM_ECHO_SIZE || ring_index(ring, consumed) + count > ring->size)
            return 0;
        copy(bytes, ring->bytes + ring_index(ring, consumed), count, false, NULL);
        return count;
    }
    /* One whole message, and nothing before or behind it. */
    struct lane *lane = shm->in;
    if (shm->one_way_reads >= ONE_WAY_READS)
        return 0;
    size_t length = atomic_load_explicit(&lane->end, memory_order_acquire) - consumed;
    if (length - 1 >= SHM_ECHO_SIZE || length > count)
        return 0;
    copy(bytes, lane->echo, length, false, NULL);
    atomic_thread_fence(memory_order_acquire); /* the echo before echo_from */
    if (atomic_load_explicit(&lane->echo_from, memory_order_relaxed) != consumed)
        return 0;
    shm->arrived = consumed + length;
    return length;
}

ssize_t shm_receive_tiny(int fd, void *bytes, size_t count, int flags, struct connection *c, slow_call *slow)
{
    struct channel *channel;
    if (UNLIKELY(!bytes || !(channel = quick_enter(&c->in))))
        return quick_receive(fd, bytes, count, flags, c, slow);
    struct shm_channel *shm = shm_of(channel);
    size_t taken = LIKELY(channel->path == &shm_path) ? copy_next(shm, bytes, count) : 0;
    if (UNLIKELY(!taken || !shm_advance(shm, taken))) {
        quick_give_up(&c->in);
        return quick_receive(fd, bytes, count, flags, c, slow);
    }
    if (UNLIKELY(shm_writer_awaits_us(shm)))
        return ring_and_leave(shm, &c->in, taken, RING_ON_ROOM);
    return quick_leave(&c->in, taken);
}
