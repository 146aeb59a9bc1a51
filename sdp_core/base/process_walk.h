/* A walk through /proc for the sockets that other processes hold. Times are clock ticks since boot, as /proc has them.
 */
#ifndef SDP_BASE_PROCESS_WALK_H
#define SDP_BASE_PROCESS_WALK_H

#include <stdbool.h>
#include <stdint.h>

/* Both err on the early side. */
uint64_t process_ticks_now(void);
uint64_t process_own_start(void);

struct folder {
    int fd;
    long at, size;
    _Alignas(uint64_t) char entries[512];
};

struct process_walk {
    uint64_t since;
    void (*visit)(uint64_t inode);
    uint64_t all_known_from; /* it could look into every process that began then or later */
    long self;
    uint64_t start; /* of the process that it is in */
    struct folder processes, descriptors;
};

/* Under the control lock. It visits only the processes that began at `since` or later. */
void process_walk_begin(struct process_walk *walk, uint64_t since, void (*visit)(uint64_t inode));
/* Opens descriptors, and takes a fraction of a millisecond. False at the end; the next call begins again. */
bool process_walk_on(struct process_walk *walk);
void process_walk_end(struct process_walk *walk); /* early */

#endif
