/* The clocks of a moved connection: when its writer is idle, and when it has stalled. No I/O happens here. The driver
 * samples the cursors now and then, so the data calls never read a clock. */
#ifndef SDP_PROTOCOL_FLOW_CLOCK_H
#define SDP_PROTOCOL_FLOW_CLOCK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct flow_sample {
    uint64_t sent, acked, consumed; /* W, K and c */
    size_t unread;                  /* in the incoming ring */
    bool linger_armed;
    bool writer_is_blocked; /* the program wants to send, and the window is full */
    bool input_is_full;
    bool reads_while_blocked; /* the program has done so, and thus does not write all before it reads */
    bool input_was_seen;      /* since the last sample, a wait or a peek has told the program of unread bytes */
};

struct flow_clock {
    struct flow_sample last;
    uint64_t sent_at, consumed_at; /* when those cursors were last seen to move */
    uint64_t blocked_since, unread_since;
};

enum stall { STALL_NONE, STALL_WRITER, STALL_READER };

struct flow_verdict {
    bool writer_is_idle;
    bool input_is_quiet; /* no clock runs for it: sample again when bytes arrive */
    enum stall stall;    /* the connection must return to TCP */
    uint64_t next;       /* when to sample again; a send that arms linger 0 needs a sample too */
};

/* `unread_limit` is how long bytes may lie unread and unseen. */
struct flow_verdict flow_judge(struct flow_clock *flow, const struct flow_sample *sample, uint64_t unread_limit,
                               uint64_t now);

#endif
