/* What sending and receiving share: walking a call's buffers, and the loop of trying and waiting. */
#ifndef SDP_IO_TRANSFER_H
#define SDP_IO_TRANSFER_H

#include "sdp_core/io/data_calls.h"
#include "sdp_core/io/options.h"
#include "sdp_core/sleep/wait.h"

enum { TRANSFER_WINDOW = 64 };

struct transfer_kind {
    bool sending;
    /* Moves what can be moved now. 0 when the call is complete, or a negative errno: -EAGAIN asks for a wait. */
    long (*attempt)(struct connection *, struct transfer *);
};

/* Sums the parts into `left`. */
void transfer_measure(struct transfer *transfer);

/* Whether a call this large should be served in pieces even on TCP, so that it can move on the way. */
bool transfer_is_bulk(const struct transfer *transfer);

/* Zero-copy waits for the peer, so it is for large calls that may block with no timeout. Holding no lock. */
static inline bool transfer_allows_zcopy(struct connection *c, const struct transfer *t, bool sending)
{
    return t->left >= SMALL_SEND && !(t->flags & MSG_DONTWAIT) && c->mode == MODE_MANAGED &&
           options_timeout(&c->stream, sending) == NEVER;
}

/* Takes the direction's lock, and lets the quick calls serve this descriptor. */
static inline void transfer_lock(struct connection *c, struct direction *direction, const struct transfer *t)
{
    lock_take(&direction->lock);
    if (c->closes == t->closes)
        direction->fd = t->fd;
}

long transfer_run(struct connection *connection, struct transfer *transfer, const struct transfer_kind *kind);

/* The next stretch of contiguous bytes, of which there must be one. */
struct iovec transfer_next(struct transfer *transfer);
void transfer_advance(struct transfer *transfer, size_t count);

/* One non-blocking send or receive of at most `*limit` bytes, which it lowers to what it asked for. */
long transfer_by_tcp(struct transfer *transfer, bool sending, int fd, int flags, size_t *limit);

/* The kernel reports an error once. If the call must return a count instead, the error waits for the next. */
long transfer_fail(struct stream *stream, const struct transfer *transfer, long error);

#endif
