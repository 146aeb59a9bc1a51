/* One TCP socket of the program, shared by its duplicates. */
#ifndef SDP_CONNECTION_CONNECTION_H
#define SDP_CONNECTION_CONNECTION_H

#include "sdp_core/base/clock.h"
#include "sdp_core/connection/stats.h"
#include "sdp_core/stream/stream.h"

/* How long a return may take before the connection is reset. */
#define RETURN_TIME (10 * SECOND)

enum mode {
    MODE_KERNEL,  /* on TCP for good: calls go straight to libc */
    MODE_PLAIN,   /* on TCP for now: calls go to libc, and are counted */
    MODE_MANAGED, /* moved or about to: the stream serves every call, and none blocks in the kernel */
    MODE_FOREIGN, /* inherited through fork and not yet used, or being claimed: a relative may have moved it */
};

/* move.c's: when to try a move. Under the control lock, but for the atomic members. */
struct move_policy {
    _Atomic int64_t countdown;   /* data calls until the next attempt */
    _Atomic uint64_t not_before; /* no attempt until then */
    atomic_bool silent;          /* nothing has come yet: the peer may be waiting for a move */
    struct decision decision;
    uint64_t rules;          /* that it came from, as orders_take_rules names them */
    struct channel *attempt; /* still looking for the peer */
    enum reason told;        /* the last reason that the peer was to be told */
    bool only_tells;         /* the attempt is for that */
    bool wants_attempt;
    bool eager;  /* until the attempt ends, no call blocks in the kernel, where a move could not reach it */
    bool urgent; /* the attempt goes on while the program is busy elsewhere */
    unsigned attempts, moves, stalls, evictions; /* the last: of others, for its sake */
    uint64_t attempt_deadline, required_by, moved_at, evicts_after;
    uint64_t awaits_survey_since; /* or 0 */
    struct timer timer;
};

/* history.c's: what the connection has learnt from its destination, and has taught it. Under the control lock. */
struct lesson {
    uint64_t key; /* of the destination; a listener keeps it for those that it accepts */
    uint32_t threshold;
    bool crosses_hosts; /* the destination's last move did */
    bool has_outcome, has_length;
    bool paid_handshake; /* between hosts */
};

/* activity.c's: the last measurement. Under the control lock. */
struct activity {
    uint64_t measured_at, total, rate;
};

/* return.c's: a return that a call of the program waits for. Under the control lock. */
struct awaited_return {
    uint64_t since;     /* or 0 */
    bool may_keep_ring; /* that call leaves the socket to this process too */
};

/* owner_poll.c's. Under the control lock. */
struct owner_poll {
    LIST_ENTRY(connection) link;
    uint64_t activity, active_at;
    uint32_t unlocked_turn; /* another holder's, whose lock has been missing */
    uint64_t unlocked_since;
};

/* share.c's: what fork has left with the connection. Under the control lock. */
struct fork_share {
    struct share_page *page;   /* where the holders' record lies; NULL until a fork */
    struct channel *inherited; /* an ancestor's */
    const int *owner_bell;
    uint32_t owner_turn; /* those two serve only in this turn */
    uint64_t asked_owner_at;
    unsigned parents_claims; /* at the fork */
    bool has_left;           /* the record no longer counts this process */
    bool is_offered_to_exec;
    struct owner_poll poll;
    struct outsiders outsiders; /* while there is no record */
    uint64_t surveyed;          /* heirs.c's: what `spawned` was when the survey began */
};

/* lock_in.c's: for a change of user that may fail. Under the control lock. */
struct former_owner {
    ino_t inode; /* of the socket; 0 unless it was given away */
    uid_t user;
};

/* preload/family's: for the swap to a socket of SMC or ib_sdp. Under the control lock. */
struct kernel_family {
    enum transport transport;            /* while `tcp_only` is REASON_KERNEL_FAMILY */
    bool is_irreplaceable;               /* the socket has an option that cannot be copied to another */
    int second_listener, both_listeners; /* one of ib_sdp, and an epoll set of the two; or -1 */
};

/* What the program has asked of SDP itself. An accepted socket takes it from its listener. */
struct sdp_options {
    bool is_sdp_family;         /* opened as family 27 or 28 */
    atomic_int zcopy_threshold; /* SDP_ZCOPY_THRESH; -1 until set */
};

struct connection {
    struct stream stream;

    /* A stale pointer may touch these, so they outlast the connection. */
    _Alignas(64) _Atomic enum mode mode;
    atomic_uint references; /* one for all the descriptors, and one for each slow call */
    atomic_uint closes;     /* of any of its descriptors */
    atomic_int closing_fd;  /* calls on this descriptor wait until it is closed or replaced; or -1 */

    /* Under the control lock. */
    LIST_ENTRY(connection) link;
    unsigned descriptors;
    bool closing, fd_is_own, descriptors_released;
    bool is_standard;              /* it came across exec as descriptor 0, 1 or 2, and is still one of those */
    bool call_outlives_close;      /* another thread's, which may yet read */
    atomic_bool has_usual_options; /* all were set through our wrappers, and none is one that only the kernel serves */
    _Atomic enum { INQ_UNKNOWN, INQ_OFF, INQ_ON } inq; /* TCP_INQ, as the kernel last gave it */
    enum reason reason;                                /* why it is on TCP */
    enum reason tcp_only;                              /* why it will stay there */
    enum reason peer_reason;                           /* if the peer has told why the last attempt failed */

    struct move_policy policy;
    struct lesson lesson;
    struct activity activity;
    struct awaited_return awaited;
    struct fork_share share;
    struct former_owner former_owner;
    struct kernel_family family;
    struct sdp_options sdp_options;
    struct connection_stats stats;
};

LIST_HEAD(connection_list, connection);
extern struct connection_list connections; /* under the control lock */

/* This folder's calls upwards, all under the control lock. process_begin fills them in. */
struct connection_events {
    void (*mode_changed)(struct connection *); /* or its channel */
    unsigned (*count_epoll_descriptors)(void); /* those that the library knows */
    void (*service_started)(void);
    void (*death_would_lose_bytes)(void); /* it has moved between hosts, or where a relative cannot follow */
};

extern struct connection_events connection_events;

/* service_start, after which the process also answers `sdp`. Under the control lock. */
bool connection_start_service(void);

/* Records why it stays on TCP, and logs each new reason. Under the control lock. */
void connection_stays(struct connection *connection, enum reason reason);

static inline struct connection *connection_of_channel(const struct channel *channel)
{
    return CONTAINER_OF(channel->stream, struct connection, stream);
}

static inline struct outsiders *connection_outsiders(struct connection *connection)
{
    struct holders_record *record = connection->stream.holders.record;
    return record ? &record->outsiders : &connection->share.outsiders;
}

/* Whether a use of these directions must first go through claim.h. The claims are read before the mode. */
static inline bool connection_lacks_claim(const struct connection *connection, unsigned directions)
{
    return connection->stream.holders.unclaimed & directions || connection->mode == MODE_FOREIGN;
}

/* Calls may go straight to libc only once this process has claimed both directions. */
static inline enum mode connection_mode_on_tcp(const struct connection *connection)
{
    return connection->tcp_only && !connection->stream.holders.unclaimed ? MODE_KERNEL : MODE_PLAIN;
}

/* Whether the kernel alone would give the program a wrong answer. */
static inline bool connection_is_ours(const struct connection *connection)
{
    return connection->mode == MODE_MANAGED || connection->stream.error;
}

static inline bool connection_concerns_poll(const struct connection *connection)
{
    return connection->mode != MODE_KERNEL || connection->stream.error || connection->family.both_listeners >= 0;
}

/* Under the control lock: nothing of the stream is outside the kernel, or about to be. */
static inline bool connection_is_on_tcp(const struct connection *connection)
{
    return !connection->stream.channel && !connection->policy.attempt && !connection->policy.wants_attempt &&
           !connection->stream.move_required && !connection->stream.holders.awaits_owner;
}

#endif
