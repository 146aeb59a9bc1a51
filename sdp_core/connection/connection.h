/* One TCP socket of the program, shared by its duplicates. */
#ifndef SDP_CONNECTION_CONNECTION_H
#define SDP_CONNECTION_CONNECTION_H

#include "common/log/log.h"
#include "sdp_core/base/lock.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/service.h"
#include "sdp_core/connection/stats.h"
#include "sdp_core/io/options.h"
#include "sdp_core/path/path.h"
#include "sdp_core/protocol/flow_clock.h"

enum mode {
    MODE_KERNEL,  /* on TCP for good: calls go straight to libc */
    MODE_PLAIN,   /* on TCP for now: calls go to libc, and are counted */
    MODE_MANAGED, /* moved or about to: the stream serves every call, and none blocks in the kernel */
    MODE_FOREIGN, /* inherited through fork and not yet used: an ancestor may have moved it */
};

enum { SHUT_READING = 1, SHUT_WRITING = 2 };

struct direction {
    _Alignas(64) struct lock lock;
    struct channel *_Atomic fast; /* set while the ring serves this direction with no questions asked */
    int fd;                       /* the descriptor for which it does: a caller's pointer may be older than a close */
    quick_call *_Atomic quick;    /* never NULL, and safe to call in any state */
    _Atomic uint64_t in_kernel;   /* calls now inside libc, below a generation count: see plain.h */
    _Atomic uint64_t tcp_bytes;   /* our own count, to compare with the kernel's */
    bool count_is_stale;          /* another process may have used the socket */
};

/* Woken when the connection's readiness may have changed. */
struct watcher {
    void (*wake)(struct watcher *watcher);
    LIST_ENTRY(watcher) link;
};

/* What the program has asked of SDP itself. An accepted socket takes it from its listener. */
struct sdp_options {
    bool is_sdp_family;         /* opened as family 27 or 28 */
    atomic_int zcopy_threshold; /* SDP_ZCOPY_THRESH; -1 until set */
};

struct connection {
    /* A stale pointer may touch these, so they outlast the connection. */
    struct direction in, out;
    _Alignas(64) _Atomic enum mode mode;
    atomic_uint references; /* one for all the descriptors, and one for each slow call */
    atomic_uint closes;     /* of any of its descriptors */
    atomic_int closing_fd;  /* calls on this descriptor wait until it is closed or replaced; or -1 */
    struct work_item work, flow_work;
    struct lock watch_lock;

    /* Under watch_lock. */
    LIST_HEAD(, watcher) watchers;
    LIST_HEAD(, registration) registrations; /* changed under the control lock too */

    /* Under no lock. */
    _Atomic int64_t countdown;        /* data calls until the next attempt to move */
    _Atomic uint64_t not_before;      /* no attempt until then */
    _Atomic enum reason returning;    /* why a return is asked for */
    atomic_int error;                 /* taken from the kernel by us, and owed to the program */
    atomic_uint kernel_registrations; /* in epoll sets, where only the kernel can wake the waiter */
    atomic_uint blocked_sends;
    atomic_bool silent; /* nothing has come yet: the peer may be waiting for a move */
    atomic_bool wait_was_seen;
    atomic_bool awaits_owner; /* a forked relative has the stream outside the kernel, and is slow to return it */
    _Atomic uint64_t
        expired_unread_limit; /* it returned because bytes lay unread for this long; 0 after the next read */
    _Atomic uint64_t returned_at;
    atomic_bool dialling; /* a kernel family is being tried: the socket is not connected, but must seem connecting */
    struct blocking blocking;
    struct sdp_options sdp_options;
    int second_listener, both_listeners; /* a second listener, of ib_sdp, and an epoll set of the two; or -1 */

    /* Changed under both direction locks. */
    int fd;
    uint64_t cookie;         /* SO_COOKIE, since the first attempt */
    struct channel *channel; /* open */
    struct machine machine;
    struct overrides overrides;
    size_t send_buffer;        /* the program's SO_SNDBUF, if it has set one */
    atomic_bool move_required; /* under `sdp`, and not moved yet */
    atomic_uint shut_wanted;   /* SHUT_*: shutdowns that wait behind a return */
    bool writing_is_shut, tcp_ended, tcp_broken;
    uint32_t followed_events; /* of the TCP socket, by the service thread */
    struct flow_clock flow;
    bool dormant; /* nothing has been sent for a long time */
    uint64_t reader_reminded_at;
    bool is_handed_over; /* though the peer has not resent, and the ring still serves */
    uint64_t received_at_hand_over;

    /* Under the incoming lock. */
    bool input_was_seen;

    /* Under the outgoing lock. */
    char *early; /* sent under `sdp` before the move */
    size_t early_count;
    bool writer_is_blocked;
    unsigned sends_behind_backlog;
    atomic_bool children_have_channel;

    /* Under the control lock. */
    LIST_ENTRY(connection) link;
    unsigned descriptors;
    bool connected, closing, fd_is_own, descriptors_released;
    bool call_outlives_close;     /* another thread's, which may yet read */
    bool is_irreplaceable;        /* it has an option that cannot be copied to another socket */
    enum transport kernel_family; /* while `tcp_only` is REASON_KERNEL_FAMILY */
    struct rendezvous rendezvous;
    struct decision decision;
    struct channel *attempt; /* still looking for the peer */
    bool wants_attempt, eager;
    unsigned attempts, moves, returns, stalls;
    struct connection_stats stats;
    enum reason reason;   /* why it is on TCP */
    enum reason tcp_only; /* why it will stay there */
    uint64_t attempt_deadline, required_by, moved_at;
    uint64_t awaited_since; /* when someone began to wait for the return; or 0 */
    bool may_keep_ring;     /* that someone leaves the socket to this process too */
    struct timer timer, flow_timer;
    struct channel *inherited; /* an ancestor's */
    struct share *share;
    _Atomic uint32_t *share_word;
    const int *owner_bell;
    uint64_t asked_owner_at;
};

LIST_HEAD(connection_list, connection);
extern struct connection_list connections; /* under the control lock */

/* Under the control lock. NULL when memory is out: the socket then stays on TCP. */
struct connection *connection_create(int fd);

/* What the rules, or the socket's family, decide. `peer` is NULL for a listener. */
struct decision connection_decide(const struct connection *connection, enum role role, const union address *server,
                                  const union address *peer);

/* After accept, or a connect that succeeded or is under way: applies the rules. Under the control lock. */
void connection_established(struct connection *connection, enum role role, const union address *peer);

/* Under the control lock: `fd` stands for the socket from now on. With `copy`, a descriptor of our own does. */
bool connection_rehome(struct connection *connection, int fd, bool copy);

/* False if it is gone. Both with signals deferred. */
static inline bool connection_hold(struct connection *connection)
{
    return pool_hold(&connection->references);
}
void connection_release(struct connection *connection);

/* Whether `fd` is still the socket that we began to move. */
bool connection_has_socket(const struct connection *connection);

void connection_wake(struct connection *connection);

/* One log line: "LOCAL -> PEER: WHAT (code): explanation". */
void connection_log(const struct connection *connection, enum log_level level, const char *what, enum reason reason);

/* Records why it stays on TCP, and logs each new reason. Under the control lock. */
void connection_stays(struct connection *connection, enum reason reason);

static inline void connection_lock(struct connection *connection)
{
    lock_take(&connection->in.lock);
    lock_take(&connection->out.lock);
}

/* A zero-copy send keeps the outgoing lock while it waits for the peer, and the service thread must not. */
bool connection_try_lock(struct connection *connection);

static inline void connection_unlock(struct connection *connection)
{
    lock_drop(&connection->out.lock);
    lock_drop(&connection->in.lock);
}

/* Whether the kernel alone would give the program a wrong answer. */
static inline bool connection_is_ours(const struct connection *connection)
{
    return connection->mode == MODE_MANAGED || connection->error;
}

static inline bool connection_concerns_poll(const struct connection *connection)
{
    return connection->mode != MODE_KERNEL || connection->error || connection->both_listeners >= 0;
}

/* Under the control lock: nothing of the stream is outside the kernel, or about to be. */
static inline bool connection_is_on_tcp(const struct connection *connection)
{
    return !connection->channel && !connection->attempt && !connection->wants_attempt && !connection->move_required &&
           !connection->awaits_owner;
}

#endif
