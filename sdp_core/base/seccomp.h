/* A seccomp filter that the launcher installed cannot be read, and may kill the process for a call that the program
 * itself never makes. So a throw-away child tries our calls first. Under the control lock. */
#ifndef SDP_BASE_SECCOMP_H
#define SDP_BASE_SECCOMP_H

#include <stdbool.h>

/* The calls that a path needs, with those of the service thread. */
enum call_set {
    CALLS_OF_SHM = 1,
    CALLS_OF_VERBS = 2,
    CALLS_OF_ANY_PATH = CALLS_OF_SHM | CALLS_OF_VERBS,
    CALLS_OF_QUICK_SLEEP = 4, /* epoll_pwait2, for which two older calls can stand in */
    /* Few processes need these, and they are tried only then. */
    CALLS_OF_CHOWN = 8,
    CALLS_OF_FOLDER = 16,
};

/* Before the service thread starts. False if no path is allowed, or if processes are too short to find out. */
bool seccomp_examine(void);

/* Whether it has found every one of the sets forbidden. */
bool seccomp_forbids(enum call_set sets);

/* For one of the sets that seccomp_examine leaves out. */
bool seccomp_allows(enum call_set set);

/* The first call that a filter refused or killed for; NULL if there is none, or it is not known. */
const char *seccomp_refused_call(void);

#endif
