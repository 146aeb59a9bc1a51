/* The process that `sdp explain` answers for, as the library in it sees itself. */
#ifndef SDP_CLI_EXPLAIN_H
#define SDP_CLI_EXPLAIN_H

#include "cli/proc.h"
#include "conf/rule.h"
#include "sdp_core/base/address.h"

struct subject {
    struct identity identity;
    uid_t user;
    pid_t pid;             /* 0 for a command that is not running */
    struct proc_path root; /* where its files are; "" for our own */
};

/* A name, a path, or an interpreter with its arguments, as if it were started from here. */
struct subject subject_of_command(const char *command);

/* Unless `keeps_own_rules`, this command takes on the process's variables and folder. Exits if it cannot be seen. */
struct subject subject_of_process(pid_t pid, bool keeps_own_rules);

struct held_connection {
    enum role role;
    union address local, peer;
};

/* To be freed. */
struct held_connection *subject_connections(const struct subject *subject, size_t *count);

#endif
