/* What a job needs before it starts. `sdp run` and the Slurm plugin share this. */
#ifndef SDP_CLI_JOB_H
#define SDP_CLI_JOB_H

#include <stdbool.h>

#include "conf/ruleset.h"

#define RDMA_DEVICES "/sys/class/infiniband/"

#define LIBRARY_SONAME "libsdp.so.1"

/* A value for LD_PRELOAD, to be freed: `preloaded`, which may be NULL, and the library unless it is there. */
char *job_preload(const char *preloaded, const char *library);

/* Creates the personal key if these settings need a key and find none. Trouble is a warning: shm needs no key. */
void job_ensure_key(const struct settings *settings);

bool job_may_use_verbs(const struct ruleset *ruleset);
bool host_has_rdma_device(void);

#endif
