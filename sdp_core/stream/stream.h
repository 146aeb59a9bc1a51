/* A connection's bytes: its two directions, the channel that carries them, and the state of a move or a return. */
#ifndef SDP_STREAM_STREAM_H
#define SDP_STREAM_STREAM_H

#include "common/log/log.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/service.h"
#include "sdp_core/path/direction.h"
#include "sdp_core/protocol/flow_clock.h"
#include "sdp_core/stream/holders.h"
#include "sdp_core/stream/overrides.h"
#include "sdp_core/stream/watchers.h"

enum { SHUT_READING = 1, SHUT_WRITING = 2 };
enum { EARLY_SIZE = 128 << 10 };

/* flow_monitor.c's. Under the control lock, but for the atomic members. */
struct flow_monitor {
    struct work_item work;
    struct timer timer;
    struct flow_clock clock; /* changed under both direction locks too */
    bool dormant;            /* nothing has been sent for a long time */
    uint64_t reader_reminded_at;
    _Atomic uint64_t expired_unread_limit; /* it returned because bytes lay unread so long; 0 after the next read */
    _Atomic uint64_t returned_at;
};

/* Read from the kernel when a call is about to block, and kept while the connection has a channel. */
struct blocking {
    atomic_uint known;            /* a bit for each timeout */
    _Atomic uint64_t timeouts[2]; /* of receiving and of sending; 0 if the socket does not block */
    atomic_bool was_turned_off;   /* as far as our wrappers have seen: only a hint */
};

/* Which option, call or limit. It is shown only beside that reason. */
struct particulars {
    _Atomic enum reason reason;
    const char *_Atomic text; /* a constant */
};

struct stream {
    /* A stale pointer may touch these, so they outlast the connection. */
    struct direction in, out;
    _Alignas(64) struct work_item work; /* has the service thread do whatever is due */
    struct watchers watchers;
    struct flow_monitor flow;

    /* Under no lock. */
    _Atomic enum reason returning; /* why a return is asked for */
    atomic_int error;              /* taken from the kernel by us, and owed to the program */
    atomic_bool dialling; /* a kernel family is being tried: the socket is not connected, but must seem connecting */
    _Atomic uint64_t ended_at; /* when TCP's end was first seen, for the order of epoll's events; or 0 */
    struct particulars particulars;
    struct blocking blocking;
    struct holders holders;

    /* Set once the socket is connected, under the control lock. */
    bool connected;
    struct rendezvous rendezvous;

    /* Changed under both direction locks. */
    int fd;
    uint64_t cookie;         /* SO_COOKIE, since the first attempt */
    struct channel *channel; /* open */
    struct machine machine;
    size_t send_buffer;        /* the program's SO_SNDBUF, if it has set one */
    atomic_bool move_required; /* under `sdp`, and not moved yet */
    atomic_uint shut_wanted;   /* SHUT_*: shutdowns that wait behind a return */
    bool writing_is_shut, tcp_ended, tcp_broken;
    uint32_t followed_events; /* of the TCP socket, by the service thread */
    bool is_handed_over;      /* though the peer has not resent, and the ring still serves */
    uint64_t received_at_hand_over;

    /* Under the incoming lock. */
    atomic_bool input_was_seen;
    bool reads_while_blocked;

    /* Under the outgoing lock. */
    struct overrides overrides;
    char *early; /* EARLY_SIZE bytes, for what is sent under `sdp` before the move */
    size_t early_count;
    atomic_bool writer_is_blocked;
    uint64_t blocked_at; /* out.end when that was set */
    unsigned sends_behind_backlog;
};

void stream_init(struct stream *stream, int fd);
void stream_forked(struct stream *stream);

/* Most connections end before anything needs their addresses, so `rendezvous` has only what connect was given until
 * this is called. False if `fd` is no such socket. Under the control lock. */
bool stream_learn_addresses(struct stream *stream);

/* Whether `fd` is still the socket that we began to move. */
bool stream_has_socket(const struct stream *stream);

/* Under both locks: ends the wait for a move under `sdp`, and frees what was sent meanwhile. */
void stream_drop_early(struct stream *stream);

/* One log line: "LOCAL -> PEER: WHAT (code): explanation: particulars". */
void stream_log(const struct stream *stream, enum log_level level, const char *what, enum reason reason);

/* Returns `reason`. */
static inline enum reason stream_because(struct stream *stream, enum reason reason, const char *particulars)
{
    stream->particulars.text = particulars;
    stream->particulars.reason = reason;
    return reason;
}

/* "" if there are none. */
static inline const char *stream_particulars(const struct stream *stream, enum reason reason)
{
    const char *text = stream->particulars.text;
    return text && stream->particulars.reason == reason ? text : "";
}

static inline void stream_note_end(struct stream *stream)
{
    if (!stream->ended_at)
        stream->ended_at = clock_now();
}

/* From any thread: asks for a return, unless one is under way or a required move has yet to come. */
static inline void stream_give_way(struct stream *stream, enum reason reason)
{
    if (!stream->returning && !stream->move_required) {
        stream->returning = reason;
        work_schedule(&stream->work);
    }
}

static inline void stream_lock(struct stream *stream)
{
    lock_take(&stream->in.lock);
    lock_take(&stream->out.lock);
}

/* A zero-copy send keeps the outgoing lock while it waits for the peer, and the service thread must not. */
bool stream_try_lock(struct stream *stream);

static inline void stream_unlock(struct stream *stream)
{
    lock_drop(&stream->out.lock);
    lock_drop(&stream->in.lock);
}

#endif
