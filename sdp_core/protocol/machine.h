/* Move and return, for both directions of one channel. No I/O happens here: every effect goes through `struct effects`,
 * so that a simulation can drive two machines through any order of events. docs/protocol.md has the rules. */
#ifndef SDP_PROTOCOL_MACHINE_H
#define SDP_PROTOCOL_MACHINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "sdp_core/base/backlog.h"
#include "sdp_core/base/reason.h"

enum { SECRET_SIZE = 16, MARKER_SIZE = SECRET_SIZE + 8 };
_Static_assert((int)MARKER_SIZE <= TINY_WINDOW, "TCP must not split a marker");

/* Offsets count a direction's bytes, going on from its count of TCP bytes when it moved. */
struct outgoing {
    uint64_t start; /* M: where the direction left TCP */
    uint64_t end;   /* W: the end of what send accepted */
    uint64_t acked; /* K: the reader's last known cursor */
};

struct incoming {
    uint64_t start;    /* M */
    uint64_t consumed; /* c: the end of what the program has read */
    uint64_t shown;    /* the end of what a peek or FIONREAD has reported */
};

/* What one end tells the other, each at most once. */
enum control_message {
    CONTROL_READY = 1 << 0, /* reader: my waits now watch the ring too */
    CONTROL_START = 1 << 1, /* writer: I leave TCP at this offset */
    CONTROL_GO = 1 << 2,    /* reader: I will read the ring from there */
    CONTROL_STOP = 1 << 3,  /* writer: freeze */
    CONTROL_AT = 1 << 4,    /* reader: frozen at this offset; resend the rest */
    CONTROL_DONE = 1 << 5,  /* reader: I need the channel no longer */
};

/* All that the path knows. Only `complete` and `idle` are ever taken back. Offsets are unchecked. */
struct peer_state {
    unsigned controls;  /* the peer's control messages */
    uint64_t start, at; /* the offsets of its START and AT */
    uint64_t arrived;   /* the end of the bytes in the incoming ring; 0 while there were none */
    bool frozen;        /* the writer is certain to learn the frozen cursor: AT is confirmed */
    bool complete;      /* the ring holds every byte that the writer accepted, even if it has died */
    bool idle;          /* the writer's last message said that all its bytes are in the ring; more may be lost */
    bool broken;        /* the link failed, or the peer left the channel */
    bool corrupt;       /* the peer wrote nonsense */
};

/* The head of TCP's receive queue. */
struct tcp_peek {
    uint8_t bytes[MARKER_SIZE];
    size_t queued; /* in all; `bytes` holds the first of them */
    bool fin;      /* the peer's FIN follows what is queued */
    bool broken;   /* the connection was reset, or timed out */
};

enum { RESEND_BLOCKED = 0, RESEND_FAILED = -1 };

struct machine;

struct effects {
    void (*send_control)(struct machine *, enum control_message, uint64_t offset);
    void (*read_peer_state)(struct machine *, struct peer_state *);
    void (*fence)(struct machine *);   /* nothing crosses the channel afterwards */
    void (*publish)(struct machine *); /* lets out the bytes that were held in the ring */

    /* If no read or wait is in the kernel: sets in->consumed to TCP's count. */
    bool (*prepare_reader)(struct machine *);
    /* False if a send is in the kernel. */
    bool (*measure_backlog)(struct machine *, struct backlog *);
    /* TCP has taken bytes since the start offset that the library did not send. */
    bool (*was_bypassed)(struct machine *);
    /* TCP has taken no byte and no FIN since the start offset. */
    bool (*may_send_marker)(struct machine *);
    void (*set_linger_zero)(struct machine *, bool armed);
    /* Whether every byte is safe at the reader, which knows so. If not, sets that in train. */
    bool (*confirm_delivery)(struct machine *);
    /* The resend is in the kernel. */
    void (*release_writer)(struct machine *);

    /* False if the descriptor is no longer our socket: the program closed it where the library could not see. */
    bool (*peek_tcp)(struct machine *, struct tcp_peek *, bool at_bytes);
    size_t (*discard)(struct machine *, size_t count); /* from TCP's receive queue */
    /* Sends on TCP from `marker` or, if that is NULL, from the ring at `offset`. A count, or one of RESEND_*. */
    long (*resend)(struct machine *, const uint8_t *marker, uint64_t offset, size_t count);
    /* The reset that TCP reports only stands for the peer's death, and no byte is missing: make it an end of file. */
    void (*forgive_reset)(struct machine *);
    /* The peer is dead. Makes the socket hold the stream from in->consumed to peer.arrived, then an end of file. */
    bool (*refill)(struct machine *);
};

enum writer_state {
    WRITER_TCP,
    WRITER_PAUSED,   /* sends wait until TCP has delivered what it holds */
    WRITER_HOLDING,  /* under `sdp`: bytes wait in the ring for READY */
    WRITER_STARTING, /* START is out; bytes wait in the ring for GO */
    WRITER_FAST,
    WRITER_STOPPING, /* STOP is out; bytes wait in the ring for the resend */
    WRITER_RESENDING,
    WRITER_DONE,
};

enum reader_state {
    READER_TCP,
    READER_READY,
    READER_FAST,
    READER_FROZEN,    /* AT is out, and unconfirmed */
    READER_REJOINING, /* the resend's offset is known; the ring serves until TCP has caught up */
    READER_DONE,
};

/* Where the program's next byte goes, or comes from. */
enum route {
    ROUTE_TCP,
    ROUTE_RING,
    ROUTE_HELD,        /* sends: into the ring, but not yet published */
    ROUTE_FROZEN_RING, /* receives: from the ring up to peer.arrived, without telling the writer */
    ROUTE_WAIT,
};

struct machine {
    const struct effects *effects;
    struct outgoing *out;
    struct incoming *in;
    uint8_t secret[SECRET_SIZE]; /* the same at both ends */
    bool shares_cursor;          /* the writer can read the reader's cursor at any time, as on shm */

    enum writer_state writer;
    enum reader_state reader;
    /* Set by the driver. */
    bool return_out, return_in; /* return this direction */
    bool must_settle;           /* code that cannot see the ring may read the socket next */
    bool abandoned;             /* nobody will read the socket again */
    bool may_pause;             /* the program expects nothing of its next send */

    bool fenced, linger_armed;
    enum reason cause;   /* of a return that the driver did not ask for */
    enum reason failure; /* if set, the driver must reset the connection */

    struct peer_state peer;
    struct tcp_peek seen;
    enum { PEEKED_NOT, PEEKED_AT_STATE, PEEKED_AT_BYTES } peeked; /* what `seen` holds, within a step */
    unsigned sent_controls;
    uint64_t now, writer_deadline, reader_deadline;

    uint64_t backlog_since, tcp_delivered, tcp_delivered_at; /* while the writer waits to start */
    uint64_t resend_at;
    bool peer_left_unread; /* it left the channel with bytes of ours unread, for which TCP too resets */
    bool owes_marker, sent_marker, marker_has_landed;
    uint8_t marker[MARKER_SIZE];
    size_t marker_left;

    uint64_t frozen_at;
    uint64_t tcp_resumes_at;  /* the offset of the first payload on TCP after the start */
    uint64_t skip, discarded; /* the bytes on TCP before that; how many bytes have been removed from TCP */
    bool writer_is_gone;      /* TCP ended with no return */
};

void machine_init(struct machine *machine, const struct effects *effects, struct outgoing *out, struct incoming *in,
                  const uint8_t secret[SECRET_SIZE]);

/* Before the first step, with the outgoing offsets set: no payload goes over TCP before the move. */
void machine_hold(struct machine *machine, uint64_t now);

/* Before the first step, with all offsets set: takes over from a machine of which machine_is_steady was true. */
void machine_resume(struct machine *machine);
bool machine_is_steady(const struct machine *machine);

/* Does all that can be done now. Call it when the peer's state changes, on events of the TCP socket, when the reader
 * reaches in->start or the end of a ring that is fenced or frozen, after setting any of the driver's flags, once a call
 * has left the kernel, and at machine_deadline. Before giving the program TCP's error, step and ask for the route
 * again: the ring may hold more.
 */
void machine_step(struct machine *machine, uint64_t now);

/* Linger 0 turns the writer's death into a reset. It is armed before the ring accepts bytes, and disarmed, if they are
 * safe, when the driver finds the direction idle. These two need only the outgoing direction. */
void machine_before_send(struct machine *machine);
void machine_sender_is_idle(struct machine *machine);

/* Both directions are moved or on their way, and no call waits for machine_deadline. */
bool machine_is_calm(const struct machine *machine);

/* The return is waiting only for a resend, and whoever reads the socket will get that resend or an error. */
bool machine_can_hand_over(const struct machine *machine);
/* If so: the ring serves no more. */
void machine_give_up_ring(struct machine *machine);

uint64_t machine_deadline(const struct machine *machine);

/* Both directions are TCP's again, and the channel may close. */
bool machine_finished(const struct machine *machine);

enum route machine_send_route(const struct machine *machine);
/* With ROUTE_TCP and ROUTE_FROZEN_RING, no more than *limit bytes may be read. */
enum route machine_receive_route(const struct machine *machine, uint64_t *limit);

#endif
