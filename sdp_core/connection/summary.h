/* The table behind `sdp run --summary`: a sealed memfd of that command's, in which every process below it keeps an
 * entry for each connection. So nothing need be sent at exit, and a process that is killed has still had its say.
 * A process that cannot open it, as on another host, keeps a table of its own and sends the changes: summary_link.h. */
#ifndef SDP_CONNECTION_SUMMARY_H
#define SDP_CONNECTION_SUMMARY_H

#include <stdatomic.h>

#include "sdp_core/connection/status_format.h"

/* SUMMARY_VARIABLE holds "NONCE/proc/PID/fd/N". The memfd's name is this and the nonce. Entries hold enumerators, so
 * only the same release may write them. */
#define SUMMARY_NAME_PREFIX "libsdp-summary-" SDP_VERSION "-"

enum { SUMMARY_CAPACITY = 1 << 20 };

struct summary_entry {
    char program[32];
    struct traffic moved;            /* on channels that have ended */
    uint64_t tcp_sent, tcp_received; /* as of its last return or close */
    uint32_t moves;
    uint8_t transport; /* of the last move */
    uint8_t reason;    /* why it stays, or why it last returned; REASON_NONE while it is moved */
    bool is_unsent;    /* it has changed, and the link had no room */
};

struct summary {
    _Atomic uint64_t count; /* may pass the capacity */
    struct summary_entry entries[SUMMARY_CAPACITY];
};

/* At the first TCP socket, before the program can give up the right to. Does nothing outside `sdp run --summary`. */
void summary_open(void);

/* NULL if there is no table, or it is full. */
struct summary_entry *summary_new_entry(void);

/* After each change, under the control lock. It never waits: what the link cannot take goes with a later change. */
void summary_publish(struct summary_entry *entry);

/* Under the control lock, when there will be no later change. It waits for as long as the command goes on reading. */
void summary_flush(void);

#endif
