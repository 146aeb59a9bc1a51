/* Asks running processes for their connections: the other side of sdp_core/process/status.c. */
#ifndef SDP_CLI_INSPECT_H
#define SDP_CLI_INSPECT_H

#include <sys/types.h>

#include "sdp_core/connection/status_format.h"

/* X(name, code, explanation) */
#define PROCESS_STATES(X)                                                                                         \
    X(ON, "on", "")                                                                                               \
    X(OFF, "off", "`sdp off` keeps it on TCP")                                                                    \
    X(DORMANT, "dormant", "nothing is moved, and it has no service thread")                                       \
    X(SILENT, "silent", "it does not answer: it is stopped, or short of descriptors, or has no Unix sockets")     \
    X(OTHER_VERSION, "other-version", "its libsdp is another version than this command")                          \
    X(FORBIDDEN, "forbidden", "only its owner and root may ask it, and only root from another network namespace") \
    X(UNLOADED, "unloaded", "it has not loaded the library")                                                      \
    X(GONE, "gone", "there is no such process")

#define STATE_ENUMERATOR(name, code, text) STATE_##name,
enum process_state { PROCESS_STATES(STATE_ENUMERATOR) };

const char *state_code(enum process_state state);
const char *state_text(enum process_state state);

/* Its texts are as the process sent them: maybe hostile, and unterminated. Without an answer there is only a name. */
struct process {
    pid_t pid;
    enum process_state state;
    uint64_t asked_at; /* by clock_now, if it answered or its memory could be read; else 0 */
    struct status_head head;
    struct status_connection *connections;
};

static inline bool process_answered(const struct process *process)
{
    return process->asked_at;
}

struct survey {
    struct process *processes;
    size_t count;
};

struct process inspect_process(pid_t pid);

/* Has its service thread, if there is one, look at its orders. Does not wait. */
void inspect_nudge(pid_t pid);

/* The processes of this network namespace, or of all, that have the library and that this user may ask, by rising id.
 */
struct survey inspect_all(bool every_namespace);

void survey_add(struct survey *survey, struct process process);
void survey_free(struct survey *survey);

#endif
