/* The parts of `sdp top`. */
#ifndef SDP_CLI_TOP_H
#define SDP_CLI_TOP_H

#include "cli/stat/stat.h"

/* Bytes a second. `fast` is the part of both directions that went by a fast path. */
struct rate {
    double sent, received, fast;
};

struct top_row {
    const struct process *process;
    const struct status_connection *connection; /* NULL in the row of a process */
    struct rate rate;
};

struct top_rows {
    struct top_row *rows; /* the busiest first */
    size_t count;
};

/* It points into the newer survey. */
struct rates {
    struct top_rows processes, connections;
    struct rate total;
    size_t idle_count;
};

/* Sorts the connections in `now`, as those in `before` must be. */
struct rates rates_between(const struct survey *before, struct survey *now);
void rates_free(struct rates *rates);

/* A size of 0 is no limit. On a terminal it draws over the previous picture. */
void print_rates(const struct rates *rates, unsigned columns, unsigned lines);

#endif
