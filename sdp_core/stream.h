/* The data calls. The two inline functions are the hot path: a small send or receive on a moved connection. Whatever
 * they decline goes to stream_send or stream_receive. */
#ifndef SDP_STREAM_H
#define SDP_STREAM_H

#include <sys/uio.h>

#include "sdp_core/base/guard.h"
#include "sdp_core/plain.h"

enum { SMALL_SEND = 4096 };

/* All of it, or nothing. */
static inline bool stream_send_now(struct connection *c, const void *bytes, size_t count)
{
    if (!atomic_load_explicit(&c->out.fast, memory_order_relaxed) || count - 1 >= SMALL_SEND - 1 || !bytes)
        return false;
    bool sent = false;
    guard_enter();
    if (LIKELY(lock_try(&c->out.lock))) {
        struct channel *channel = atomic_load_explicit(&c->out.fast, memory_order_relaxed);
        if (LIKELY(channel && !(atomic_load_explicit(channel->signals, memory_order_relaxed) & SIGNAL_NEWS) &&
                   channel->out.end + count - channel->out.acked <= channel->window)) {
            uint64_t from = channel->out.end;
            channel->out.end = from + count;
            ring_write(&channel->out_ring, from, bytes, count);
            channel->path->publish(channel, from);
            sent = true;
        }
        lock_drop(&c->out.lock);
    }
    guard_leave();
    return sent;
}

/* What has arrived, up to `count`; 0 if nothing has. */
static inline size_t stream_receive_now(struct connection *c, void *bytes, size_t count)
{
    if (!atomic_load_explicit(&c->in.fast, memory_order_relaxed) || !count || !bytes)
        return 0;
    size_t taken = 0;
    guard_enter();
    if (LIKELY(lock_try(&c->in.lock))) {
        struct channel *channel = atomic_load_explicit(&c->in.fast, memory_order_relaxed);
        if (LIKELY(channel))
            taken = channel->path->take(channel, bytes, count);
        lock_drop(&c->in.lock);
    }
    guard_leave();
    return taken;
}

/* One call's buffers, and how far it has come. */
struct transfer {
    const struct iovec *parts;
    size_t part_count;
    int flags;
    size_t skip; /* of the first part */
    size_t left, done;
    struct ticket ticket;
};

enum {
    STREAM_PASS = -4096,    /* call libc, then plain_leave with the transfer's ticket */
    STREAM_RESTART = -4097, /* a signal's handler has run: begin again with the descriptor */
};

/* A count, a negative errno, or one of the above. */
long stream_send(struct connection *connection, struct transfer *transfer);
long stream_receive(struct connection *connection, struct transfer *transfer);

/* FIONREAD. Negative: ask the kernel. */
long stream_unread(struct connection *connection);

/* Under both locks: ends the wait for a move under `sdp`, and frees what was sent meanwhile. */
void stream_drop_early(struct connection *connection);

/* Under the outgoing lock. */
enum route stream_send_route(const struct connection *connection);
size_t stream_room(const struct connection *connection);

#endif
