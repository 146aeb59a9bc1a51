/* Counts for `sdp stat` and `sdp run --summary`. The hot path keeps none: they are read off the stream's cursors, and
 * added up when a channel ends. All under the control lock. */
#ifndef SDP_CONNECTION_STATS_H
#define SDP_CONNECTION_STATS_H

#include "sdp_core/connection/status_format.h"

struct connection;

/* A connection's part. */
struct connection_stats {
    struct traffic ended;    /* on its earlier channels */
    struct traffic reported; /* on this one, and already among the totals */
    unsigned returns;
    struct summary_entry *entry;
};

struct process_stats {
    uint64_t moves, returns;
    struct traffic ended;
};

extern struct process_stats process_stats;

void stats_established(struct connection *connection);
void stats_stays(struct connection *connection);
void stats_moved(struct connection *connection);
/* Under both direction locks too, while the channel is still attached. */
void stats_returned(struct connection *connection);
/* The program is about to close the socket, or to end. */
void stats_closing(struct connection *connection);
/* The library is about to make no more system calls: the summary keeps what it has. */
void stats_confined(void);
void stats_forked(void);

void stats_of_process(struct status_head *head);
void stats_of_connection(struct connection *connection, struct status_connection *record);

#endif
