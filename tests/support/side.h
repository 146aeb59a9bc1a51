/* One side of a case: a fresh worker process, its descendants, and the supervisor that judges them. */
#ifndef SDP_TESTS_SIDE_H
#define SDP_TESTS_SIDE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The worker's control connection, below every descriptor that a case opens. */
enum { CONTROL_FD = 3 };
enum { MAX_CONNECTIONS = 256, VERDICT_SIZE = 512 };

enum path { PATH_TCP, PATH_SHM, PATH_VERBS };

/* What both sides know about the run of one case. */
struct job {
    long seed;
    long rounds;
    int patience_s;
    enum path path;
    bool near_is_client;
};

struct place {
    const char *file;
    int line;
};

struct end {
    int fd;
    _Atomic long sent, received;
    long kernel_near, kernel_far; /* what TCP had received at each end when the warm-up ended */
};

/* Shared with the side's children and its supervisor, so that it outlives any of them. */
struct side {
    bool is_near;
    int current; /* the connection that payload and far steps refer to */
    int connection_count;
    struct end ends[MAX_CONNECTIONS];
    int expected_signal; /* the worker is meant to die of it */
    atomic_bool completed, failed;
    const char *_Atomic last_file;
    atomic_int last_line;
    char failure[VERDICT_SIZE];
};

extern struct job job;
extern struct side *side;

static inline struct end *current_end(void)
{
    return &side->ends[side->current];
}

/* Runs `work` in a new process until it and its descendants have ended, stall, or `alarm_fd` turns readable.
 * The verdict is empty if they passed. */
void run_side(bool is_near, void (*work)(void), int control_fd, int alarm_fd, char verdict[VERDICT_SIZE]);

#endif
