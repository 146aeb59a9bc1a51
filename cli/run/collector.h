/* The entries that a job's processes on other hosts send: the other side of sdp_core/connection/summary_link.h. */
#ifndef SDP_CLI_RUN_COLLECTOR_H
#define SDP_CLI_RUN_COLLECTOR_H

#include <stddef.h>

#include "sdp_core/connection/summary.h"

struct collection {
    struct summary_entry *entries; /* as they were sent: maybe hostile */
    size_t count, hosts;           /* the hosts besides this one */
    size_t other_releases;         /* processes that were left out for that */
};

/* Listens, and tells the job where by a variable. A failure is a warning. */
void collector_open(void);

/* Serves the job until `fd` is readable. */
void collector_serve_until(int fd);

/* Takes what is still on its way. */
struct collection collector_finish(void);

#endif
