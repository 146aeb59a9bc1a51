/* What the stream needs from a fast path. A channel is one attempt to move one connection onto a path. */
#ifndef SDP_PATH_PATH_H
#define SDP_PATH_PATH_H

#include <poll.h>
#include <stdatomic.h>
#include <string.h>

#include "conf/conf.h"
#include "sdp_core/base/address.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/protocol/machine.h"

enum { LEAST_WINDOW = 128 << 10 };
/* What a path may map for a channel besides its rings. */
enum { LARGEST_CHANNEL_HEADER = 64 << 10 };

/* In *channel->signals: `read_peer_state` has something new. The other bits are the path's own. */
enum { SIGNAL_PEER_CHANGED = 1 };

struct alarm;
struct direction;

/* The byte at stream offset N lies at bytes[N & (size - 1)]. */
struct ring {
    char *bytes;
    size_t size;
};

/* The head of each path's own structure. The path fills in everything above `stream` before it reports `opened`. */
struct channel {
    const struct path *path;
    _Atomic uint32_t *signals;
    const char *device; /* for reports; may be NULL */
    uint8_t secret[SECRET_SIZE];
    struct ring out_ring, in_ring; /* 128 KiB or more; the outgoing one also keeps the bytes for a resend */
    bool is_reused;                /* an earlier connection paid for its handshake */

    enum reason setback;     /* of an attempt: the reason to give if its time runs out, where "no peer" is untrue */
    enum reason peer_reason; /* with path_events.failed, if the peer has told it */

    struct stream *stream;
    bool
        more_will_follow; /* set before an attempt is closed: its connection has ended, and others like it are likely */
    size_t window;        /* out.end - out.acked stays within it, but for `send_zcopy`; at most out_ring.size */

    _Alignas(64) struct outgoing out; /* under the outgoing lock */
    uint64_t zero_copied;             /* sent without a copy */
    _Alignas(64) struct incoming in;  /* under the incoming lock */
};

/* See quick.h. A send does not write to `bytes`. */
typedef ssize_t slow_call(int fd, void *bytes, size_t count, int flags);
typedef ssize_t quick_call(int fd, void *bytes, size_t count, int flags, struct direction *, slow_call *slow);

struct rendezvous {
    struct stream *stream;
    const int *socket; /* the TCP socket; its number may change between callbacks */
    enum role role;
    enum trust trust;
    enum tunnel tunnel;
    union address local, peer;
    bool is_required; /* the connection is reset unless it moves soon */
    bool is_urgent;   /* it must go on while the program is busy elsewhere: see service_may_open */
};

static inline bool rendezvous_is_local(const struct rendezvous *rendezvous)
{
    return address_is_loopback(&rendezvous->peer) || address_same_host(&rendezvous->local, &rendezvous->peer);
}

struct path {
    const char *name;
    enum transport transport;
    bool crosses_hosts;                   /* else the ends share the cursors, and the rings outlive either */
    quick_call *send_tiny, *receive_tiny; /* optional short cuts in place of quick_send and quick_receive */

    /* Under the control lock. */

    /* On the service thread, if it crosses hosts: begins to look for the peer, and keeps at it, across refusals, until
     * `close` comes a few seconds later. Both ends call it, at different moments. A later callback ends with
     * path_events.opened or path_events.failed. `rendezvous` lasts as long as the channel. NULL and a reason if it
     * cannot begin: REASON_NO_PATH passes the turn to the next path. */
    struct channel *(*open)(const struct rendezvous *rendezvous, enum reason *why_not);
    /* Optional. As `open`, on the service thread, for a peer that may be in another network namespace of this host.
     * That cannot be known beforehand, so its turn comes when no path could begin. */
    struct channel *(*open_between_namespaces)(const struct rendezvous *rendezvous, enum reason *why_not);
    /* Optional. As `open`, but the attempt only tells the peer why this end stays, and then fails with that reason. */
    struct channel *(*decline)(const struct rendezvous *rendezvous, enum reason reason);
    /* Optional. A limit of the path's own admits no further channel, until one of its open ones closes. */
    bool (*is_full)(void);
    const char *(*limit_name)(void); /* with `is_full`: which limit, as the particulars of a reason */
    /* Optional. The attempt's time is up, but it is getting on, or waits behind others that are. */
    bool (*needs_longer)(struct channel *);
    /* In any state, on any thread, maybe in a signal handler. The peer's state becomes `broken`, after all that
     * was sent. No channel_* call for it may follow. */
    void (*close)(struct channel *);
    /* Optional. No channel is left and the service thread is about to end: cancel timers and close watches. */
    void (*retire)(void);
    /* Optional. Our privileges have changed: the processes that we have met serve only the channels that are open. */
    void (*forget_peers)(void);
    /* Optional. The process is about to lose sight of /proc. */
    void (*before_losing_files)(void);
    /* Optional. In a forked child, whose copies of our descriptors are closed: forget all, and destroy nothing. */
    void (*forked)(void);
    /* Optional. Forked children get the open channel's memory from now on. */
    void (*share_with_children)(struct channel *);
    /* With `share_with_children`, in such a child. The first takes the channel from a steady owner, and sets all
     * offsets. The second lets go of the child's copy, which neither end notices. */
    void (*take_over)(struct channel *);
    void (*disown)(struct channel *);
    /* Optional. No libsdp can answer, as the peer's socket is closed. On any thread, under any lock. */
    bool (*peer_has_closed)(const struct rendezvous *rendezvous);

    /* Under both direction locks, on any thread. */

    void (*send_control)(struct channel *, enum control_message,
                         uint64_t offset); /* in order with the data; does nothing once fenced */
    void (*read_peer_state)(struct channel *, struct peer_state *); /* clears SIGNAL_PEER_CHANGED first */
    void (*fence)(struct channel *);                                /* returns when nothing more can arrive */
    void (*resent)(struct channel *);                               /* optional: the resend is in the kernel */
    /* Under the control lock too. Calls path_events.bytes_arrived when more arrives. A path without it reports a change
     * whenever the peer calls confirm_delivery. */
    void (*report_next_arrival)(struct channel *);

    /* Optional, under either direction's lock. The number of a doorbell that the alarm's owner watches, for
     * `arm_reader` and `arm_writer`. With 0, as for no alarm, the wake-up comes by way of the service thread. An
     * alarm that is a futex is given its word. */
    unsigned (*lease_doorbell)(struct channel *, struct alarm *);

    /* Under the outgoing lock. */

    /* The ring's bytes from `from` to out.end are new. */
    void (*publish)(struct channel *, uint64_t from);
    /* Brings out.acked up to date, checked: it never falls, and never passes out.end. */
    void (*collect_credit)(struct channel *);
    /* Optional zero-copy, as zcopy_threshold allows. Returns how many it accepted, having advanced out.end;
     * those past out.acked are in the ring by then. It waits up to a second for the peer, so it is only for a call that
     * may block with no timeout. With 0 the stream copies a piece. */
    size_t (*send_zcopy)(struct channel *, const void *bytes, size_t count);
    /* Never waits. True once every byte up to out.end is safe at the peer, whose view of us then says `idle` or
     * `complete`. The first call for an out.end starts that; later calls check. */
    bool (*confirm_delivery)(struct channel *);
    /* Optional. The ring is empty and has long been idle: its memory may go. */
    void (*trim)(struct channel *);
    /* Wake the waiters once out.acked can reach `acked`. The caller checks again afterwards. */
    void (*arm_writer)(struct channel *, uint64_t acked, unsigned doorbell);

    /* Under the incoming lock, once in.consumed has reached in.start. They go on working after a fence. */

    /* How many bytes could be taken now. */
    size_t (*readable)(struct channel *);
    /* Copies out all that has arrived, up to `count`, advances in.consumed, and in time tells the writer: at the latest
     * when it has read a quarter of the ring. `bytes` NULL discards. */
    size_t (*take)(struct channel *, void *bytes, size_t count);
    /* The same without consuming, beginning `skip` bytes in. */
    size_t (*peek)(struct channel *, void *bytes, size_t count, size_t skip);
    /* With `send_zcopy`, once `take` finds no more: receives what the writer offers straight into `bytes`, and waits up
     * to a second for it. An offer wakes the waiters, but is not readable. `bytes` NULL declines it, and never waits.
     */
    size_t (*receive_offer)(struct channel *, void *bytes, size_t count);
    /* Wake the waiters when more arrives, even if some is unread. The caller checks again afterwards. */
    void (*arm_reader)(struct channel *, unsigned doorbell);
    /* Asks for the time at which the next byte arrives, behind the `unread` that `readable` has just counted. */
    void (*request_stamp)(struct channel *, size_t unread);
    /* That time, once the byte is readable. If the byte overtook the request, it is an earlier request's time, or 0.
     * The peer may have chosen it. */
    uint64_t (*stamp)(struct channel *);
};

/* A path's calls upwards, to the connection that owns the channel. */
struct path_events {
    /* From a service callback, holding none of the path's locks. Either may call `close` before it returns.
     * `opened` may name another channel for the attempt's stream; the path then closes the attempt itself. */
    void (*opened)(struct channel *);
    void (*failed)(struct channel *, enum reason);
    /* Under the control lock: asks for a return, as a limit of the path's own is reached. */
    void (*give_way)(struct channel *, enum reason);

    /* From any thread, under the path's own locks too. */
    void (*peer_changed)(struct channel *);  /* see channel_peer_changed */
    void (*bytes_arrived)(struct channel *); /* see report_next_arrival */
    void (*wake)(struct channel *);          /* bytes or credit came for an armed waiter */
    /* The socket's own SDP_ZCOPY_THRESH, or else the setting. 0 is never; it may be SETTING_AUTO. */
    size_t (*zcopy_threshold)(const struct channel *);
};

extern struct path_events path_events;

/* Has the state machine take a step soon: in the next data call, or else on the service thread. */
static inline void channel_peer_changed(struct channel *channel)
{
    atomic_fetch_or(channel->signals, SIGNAL_PEER_CHANGED);
    path_events.peer_changed(channel);
}

/* Under the outgoing lock: how many more bytes the window takes. */
static inline size_t channel_room(const struct channel *channel)
{
    return channel->window - least(channel->window, channel->out.end - channel->out.acked);
}

/* As with TCP, a third of the buffer must be free. */
static inline bool channel_is_writable(const struct channel *channel)
{
    return channel_room(channel) >= channel->window / 3;
}

static inline size_t ring_index(const struct ring *ring, uint64_t offset)
{
    return offset & (ring->size - 1);
}

/* How many of `count` bytes at `offset` lie before the ring wraps. */
static inline size_t ring_run(const struct ring *ring, uint64_t offset, size_t count)
{
    return least(count, ring->size - ring_index(ring, offset));
}

static inline void ring_write(const struct ring *ring, uint64_t offset, const void *bytes, size_t count)
{
    size_t run = ring_run(ring, offset, count);
    memcpy(ring->bytes + ring_index(ring, offset), bytes, run);
    if (UNLIKELY(run < count))
        memcpy(ring->bytes, (const char *)bytes + run, count - run);
}

static inline void ring_read(const struct ring *ring, uint64_t offset, void *bytes, size_t count)
{
    size_t run = ring_run(ring, offset, count);
    memcpy(bytes, ring->bytes + ring_index(ring, offset), run);
    if (UNLIKELY(run < count))
        memcpy((char *)bytes + run, ring->bytes, count - run);
}

#endif
