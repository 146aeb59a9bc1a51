/* Drives a connection's state machine: gives it the socket and the path to act on, and applies what it decides. */
#ifndef SDP_STREAM_DRIVE_H
#define SDP_STREAM_DRIVE_H

#include "sdp_core/stream/stream.h"

/* How late the service thread may learn that a clock has to run. */
#define CLOCKS_DELAY (50 * MILLISECOND)

/* Under both direction locks. */
void drive_attach(struct stream *stream, struct channel *channel);
void drive_detach(struct stream *stream);
void drive_step_locked(struct stream *stream);
/* The same for a caller that looks after the channel itself. True if there is anything new to look after. */
bool drive_advance(struct stream *stream);
void drive_follow(struct stream *stream, uint32_t events); /* which TCP events wake the service thread */
void drive_reset(struct stream *stream, enum reason reason);
/* The descriptor was closed where we could not see, and may be another file's by now: leaves it alone for good. */
void drive_lose_socket(struct stream *stream);
void drive_shut_down(struct stream *stream); /* makes the shutdowns that need wait no longer */
/* Sets how much the channel may hold. It follows a small SO_SNDBUF, down to 128 KiB. */
void drive_size_window(struct stream *stream);

/* Under the outgoing lock. */
void drive_open_sending_lane(struct stream *stream);

/* What the kernel's send buffer can be made to take at once. */
size_t drive_resend_capacity(void);

/* Under neither. */
void drive_step(struct stream *stream);
/* The kernel may be telling the program of a reset that the service thread has yet to see. Has the next send look. */
void drive_suspect_reset(struct stream *stream);

/* Under either. */
void drive_suspect_reset_locked(struct stream *stream);

static inline bool drive_peer_changed(const struct stream *stream)
{
    return stream->channel &&
           atomic_load_explicit(stream->channel->signals, memory_order_relaxed) & SIGNAL_PEER_CHANGED;
}

#endif
