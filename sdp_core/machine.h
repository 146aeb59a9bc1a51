/* Move and return, for both directions of one channel. No I/O happens here: every effect goes through `struct effects`,
 * so that a simulation can drive two machines through any order of events. docs/protocol.md has the rules. */
#ifndef SDP_MACHINE_H
#define SDP_MACHINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "sdp_core/reason.h"

enum { SECRET_SIZE = 16, MARKER_SIZE = SECRET_SIZE + 8 };
/* How every secret begins. No text or small number does, so a short message is seldom in doubt as part of a marker. */
#define SECRET_LEAD "\xf5\xc1"

/* Offsets count a direction's bytes, going on from its count of TCP bytes when it moved. */
struct outgoing {
    uint64_t start; /* M: where the direction left TCP */
    uint64_t end;   /* W: the end of what send accepted */
    uint64_t acked; /* K: the reader's last known cursor; below `start` while TCP still holds earlier bytes */
};

struct incoming {
    uint64_t start;    /* M */
    uint64_t consumed; /* c: the end of what the program has read */
};

/* What one end tells the other, each at most once. */
enum word {
    WORD_READY = 1 << 0, /* reader: my waits now watch the ring too */
    WORD_START = 1 << 1, /* writer: I leave TCP at this offset */
    WORD_GO = 1 << 2,    /* reader: I will read the ring from there */
    WORD_STOP = 1 << 3,  /* writer: freeze */
    WORD_AT = 1 << 4,    /* reader: frozen at this offset; resend the rest */
    WORD_DONE = 1 << 5,  /* reader: I need the channel no longer */
};

/* All that the path knows. Nothing in it is ever taken back, and after a fence it is final. Offsets are unchecked. */
struct news {
    unsigned heard;     /* the peer's words */
    uint64_t start, at; /* the offsets of its START and AT */
    uint64_t arrived;   /* the end of the bytes in the incoming ring; 0 while there were none */
    bool frozen;        /* the writer is certain to learn the frozen cursor: AT is confirmed */
    bool complete;      /* the ring holds every byte that the writer accepted, even if it has died */
    bool broken;        /* the link failed, or the peer left the channel */
    bool corrupt;       /* the peer wrote nonsense */
};

/* The head of TCP's receive queue. */
struct sighting {
    uint8_t bytes[MARKER_SIZE];
    size_t count;
    bool fin;    /* the peer's FIN follows what is queued */
    bool broken; /* the connection was reset, or timed out */
};

enum { RESEND_BLOCKED = 0, RESEND_FAILED = -1 };

struct machine;

struct effects {
    void (*say)(struct machine *, enum word, uint64_t offset);
    void (*hear)(struct machine *, struct news *);
    void (*fence)(struct machine *);   /* nothing crosses the channel afterwards */
    void (*publish)(struct machine *); /* lets out the bytes that were held in the ring */

    /* If no read or wait is in the kernel: sets in->consumed to TCP's count. */
    bool (*prepare_reader)(struct machine *);
    /* If no send is in the kernel: sets the three outgoing offsets, and arms linger 0. */
    bool (*prepare_writer)(struct machine *);
    /* Undoes prepare_writer once the resend is in the kernel. */
    void (*release_writer)(struct machine *);
    /* If TCP has taken no byte and no FIN since the start offset: arms linger 0 again. */
    bool (*reclaim_writer)(struct machine *);

    void (*look)(struct machine *, struct sighting *, bool at_bytes);
    size_t (*discard)(struct machine *, size_t count); /* from TCP's receive queue */
    /* Sends on TCP from `marker` or, if that is NULL, from the ring at `offset`. A count, or one of RESEND_*. */
    long (*resend)(struct machine *, const uint8_t *marker, uint64_t offset, size_t count);
    /* The reset that TCP reports only stands for the peer's death, and no byte is missing: make it an end of file. */
    void (*forgive_reset)(struct machine *);
};

enum writer_state {
    WRITER_TCP,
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
    READER_FROZEN,   /* AT is out, and unconfirmed */
    READER_SKIPPING, /* a marker or duplicates are being removed from TCP */
    READER_DONE,
};

/* Where the program's next byte goes, or comes from. */
enum route { ROUTE_TCP, ROUTE_RING, ROUTE_HELD, ROUTE_WAIT };

struct machine {
    const struct effects *effects;
    struct outgoing *out;
    struct incoming *in;
    uint8_t secret[SECRET_SIZE]; /* the same at both ends */

    enum writer_state writer;
    enum reader_state reader;
    bool return_out, return_in; /* set by the driver: return this direction */
    bool must_settle;           /* set by the driver: an unsettled return will end in a reset */
    bool fenced;
    enum reason cause;   /* of a return that the driver did not ask for */
    enum reason failure; /* if set, the driver must reset the connection */

    struct news news;
    unsigned said;
    uint64_t frozen_at, skip, resend_at;
    bool resent_bytes, owes_marker;
    uint8_t marker[MARKER_SIZE];
    size_t marker_left;
    uint64_t now, writer_deadline, reader_deadline, marker_deadline;
};

void machine_init(struct machine *machine, const struct effects *effects, struct outgoing *out, struct incoming *in,
                  const uint8_t secret[SECRET_SIZE]);

/* Before the first step, after the driver's own prepare_writer: no payload goes over TCP before the move. */
void machine_hold(struct machine *machine, uint64_t now);

/* Does all that can be done now. Call it on news, on events of the TCP socket, when the reader reaches in->start or the
 * end of a fenced ring, after setting return_out or return_in, once a refused prepare_* may succeed, and at
 * machine_deadline. Before giving the program TCP's error, step and ask for the route again: the ring may hold more.
 * A fenced reader sends no credit, so a verbs writer whose window stays full must set return_out. */
void machine_step(struct machine *machine, uint64_t now);

uint64_t machine_deadline(const struct machine *machine);

/* Both directions are TCP's again, and the channel may close. */
bool machine_finished(const struct machine *machine);

enum route machine_send_route(const struct machine *machine);
/* With ROUTE_TCP, no more than *limit bytes may be read. */
enum route machine_receive_route(const struct machine *machine, uint64_t *limit);

#endif
