/* Two ends, each a real machine under a modelled driver and program, joined by a modelled TCP and channel. */
#ifndef SIMULATION_WORLD_H
#define SIMULATION_WORLD_H

#include "sdp_core/base/clock.h"
#include "sdp_core/protocol/flow_clock.h"
#include "sdp_core/protocol/machine.h"

enum { MOST_PAYLOAD = 240, MOST_ON_TCP = 2 * MOST_PAYLOAD + MARKER_SIZE, MOST_MESSAGES = 2 * MOST_PAYLOAD + 16 };

/* A byte is known by its stream offset, so that no wrong byte can pass for the right one. */
enum { NOT_PAYLOAD = -1 };
struct byte {
    uint8_t value;
    int16_t offset;
};

/* One end's TCP socket, with all that it ever sent. */
struct socket {
    struct byte sent[MOST_ON_TCP];
    size_t written, delivered; /* of `sent` */
    size_t read;               /* of the peer's `sent` */
    size_t send_buffer, receive_buffer;
    bool linger_zero, wants_room, closed, broken;
    bool fin_queued, fin_delivered, reset_in_flight;
    bool may_split_marker;
    uint64_t refilled_to; /* its owner has put the stream into it, up to this offset */
};

enum { MESSAGE_DATA = 1 << 8, MESSAGE_CREDIT = 1 << 9, MESSAGE_HANG_UP = 1 << 10, MESSAGE_IDLE = 1 << 11 };
struct message {
    unsigned kind; /* a word or a MESSAGE_* */
    uint64_t offset;
};

struct queue_pair {
    struct message messages[MOST_MESSAGES];
    size_t posted, delivered, completed;
    size_t last_delivery, last_completion; /* a failure spares only what is already on the wire */
    bool in_error, link_down;
    bool awaits_parking; /* it has said BYE, and still takes the peer's writes and reads */
    uint64_t credit, told;
    uint64_t published, sent, stage_free_at; /* from the start offset */
    size_t idle_message;                     /* counted from 1 */
    uint64_t idle_at;
    struct peer_state peer;
};

/* The shared memory of one end's outgoing direction. */
struct shared_word {
    bool ready, started, frozen, complete;
    uint64_t cursor, start, end;
    bool hung_up, hears_hang_up;
};

enum manner {
    HALF_CLOSES,     /* sends, shuts down, reads to the end */
    CLOSES_AT_ONCE,  /* after its last send */
    CLOSES_WHEN_FED, /* after reading all that the peer means to send */
    AWAITS_EOF,      /* lets the peer finish first */
    LINGERS,         /* until both have read all, so that no close hides a stall */
    MANNER_COUNT,
};

enum leaving { STAYING, CLOSING, HANDING_OVER };

struct program {
    enum manner manner;
    uint8_t payload[MOST_PAYLOAD];
    size_t planned, accepted, consumed, largest_call;
    bool writes_first; /* reads nothing until it has sent all */
    bool waits_unseen; /* reads only when the kernel says that it can */
    bool send_failed, read_ended, shut_down, closed;
};

struct end {
    struct machine machine; /* first, so that an effect finds its end */
    struct end *peer;
    char name;
    struct program program;
    struct socket socket;
    struct queue_pair queue_pair;
    struct shared_word message;

    struct outgoing out;
    struct incoming in;
    struct flow_clock flow;
    bool has_channel, step_due, stepping, stopped, killed;
    bool read_in_kernel, send_in_kernel, reader_prepared;
    bool is_blocked, was_reset, forgiven;
    bool number_is_reused; /* the program closed the socket where the library could not see */
    bool death_excuses_error;
    enum leaving leaving;
    uint64_t leave_began, sample_at, patience, last_send;
};

/* Who must be running for an event to happen. */
enum actor { NETWORK, LIBRARY, PROGRAM, OUTSIDE };

struct event {
    const char *name; /* NULL ends a table */
    enum actor actor;
    bool (*possible)(const struct end *);
    void (*happen)(struct end *);
};

struct channel_model {
    const char *name;
    const struct event *events;
    void (*send_control)(struct end *, enum control_message, uint64_t offset);
    void (*read_peer_state)(struct end *, struct peer_state *);
    void (*fence)(struct end *);
    void (*close)(struct end *, bool orderly);
    void (*publish)(struct end *);
    void (*resent)(struct end *);
    bool (*confirm_delivery)(struct end *);
    uint64_t (*credit)(const struct end *);
    uint64_t (*arrived)(const struct end *);
    bool (*take)(struct end *, uint64_t cursor); /* false: the copy does not count */
};

/* What the schedules reached. A run in which one of these never happened has proved too little. */
#define OUTCOMES(X)                                        \
    X(RING_READ, "bytes read from a ring")                 \
    X(HELD, "bytes held before the move")                  \
    X(RESENT, "bytes resent")                              \
    X(RESEND_WAITED, "a resend that waited for room")      \
    X(MARKER, "a marker sent")                             \
    X(ANSWERED, "a marker sent on request")                \
    X(DUPLICATES, "duplicates removed")                    \
    X(LOOKALIKE, "payload seen that began as a marker")    \
    X(PASSED_DATA, "a control message that passed data")   \
    X(PARKED, "a queue pair fit to park")                  \
    X(FALSE_ERROR, "a delivered write that failed")        \
    X(LOST_AT, "an AT lost")                               \
    X(UNCONFIRMED_AT, "an AT delivered, unconfirmed")      \
    X(TAKE_REFUSED, "a take that met FROZEN")              \
    X(HALF_CLOSED_CUT, "a link cut after a half-close")    \
    X(HANDED_OVER, "a hand-over")                          \
    X(FORGIVEN, "a reset made an end of file")             \
    X(PAUSED, "a writer paused for TCP's backlog")         \
    X(CALLED_OFF, "a move called off for TCP's backlog")   \
    X(DISARMED, "linger 0 disarmed when idle")             \
    X(EXACT_DESPITE_KILL, "exact despite a kill on verbs") \
    X(FROZEN_RING_READ, "bytes read from a frozen ring")   \
    X(REFILLED, "a dead writer's bytes handed over")       \
    X(HANDED_OVER_EARLY, "a hand-over before the resend")  \
    X(WRITER_STALLED, "a return for a blocked writer")     \
    X(READER_STALLED, "a return for unread bytes")         \
    X(CLOSED_UNSEEN, "a close that the library missed")    \
    X(EXACT_DESPITE_CUT, "exact despite a link cut")       \
    X(ERROR_KILLED, "error: the peer was killed")          \
    X(ERROR_AS_TCP, "error: closed with bytes unread")     \
    X(STUCK_RESEND, "gave up: a stuck resend")             \
    X(UNSETTLED_CLOSE, "gave up: an unsettled close")      \
    X(UNSETTLED_HAND_OVER, "gave up: an unsettled hand-over")
#define OUTCOME_ENUMERATOR(name, text) name,
enum outcome { OUTCOMES(OUTCOME_ENUMERATOR) OUTCOME_COUNT };

struct world {
    struct end ends[2];
    const struct channel_model *channel;
    uint8_t secret[SECRET_SIZE];
    size_t window, stage;
    uint64_t now, random;
    bool cramped;  /* the send buffer cannot be raised for a resend */
    bool link_cut; /* at some time */
    bool delayed;  /* an end was stopped, or a timer fired while an answer was on its way */
    bool gave_up;  /* in one of the listed cases, which excuses an error */
    bool reached[OUTCOME_COUNT];
    const char *violation;
};

extern struct world world;
extern bool tracing;

/* schedule.c */
void run_schedule(uint64_t seed);
size_t random_below(size_t bound);
size_t random_part(size_t count); /* 1 to count, often all */
void let_others_run(void);
void require(bool holds, const char *violation);
void print_trace(const struct end *end, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define TRACE(...) (tracing ? print_trace(__VA_ARGS__) : (void)0)

/* tcp.c */
extern const struct event tcp_events[];
size_t tcp_room(const struct end *end, size_t buffer);
size_t tcp_queued(const struct end *end);
const struct byte *tcp_head(const struct end *end);
bool tcp_window_is_tiny(const struct end *end);
void tcp_write_payload(struct end *end, uint64_t offset, size_t count);
void tcp_abort(struct end *end);
void tcp_close(struct end *end);

/* verbs.c, shm.c */
extern const struct channel_model verbs_model, shm_model;
void cut_link(struct end *from);

/* effects.c */
extern const struct effects model_effects;

/* driver.c */
extern const struct event driver_events[];
void driver_open(struct end *end, bool hold);
uint64_t driver_deadline(const struct end *end); /* of the protocol */
uint64_t driver_next_timer(const struct end *end);
void driver_return(struct end *end, bool out, bool in);
void driver_leave(struct end *end, enum leaving how);
void driver_kill(struct end *end);
void driver_close_unseen(struct end *end);
bool driver_can_send(const struct end *end);
bool driver_can_receive(const struct end *end);
enum { END_OF_FILE = -1, CALL_FAILED = -2 };
/* A count, which is 0 if the call must wait after all, or one of the above. */
long driver_send(struct end *end, size_t count);
long driver_receive(struct end *end, struct byte *bytes, size_t count);

/* program.c */
extern const struct event program_events[];
void program_plan(struct end *end);
void program_shut_down(struct end *end);
void program_close(struct end *end);

static inline size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline bool one_in(size_t count)
{
    return !random_below(count);
}

#endif
