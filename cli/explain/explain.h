/* The process that `sdp explain` answers for, as the library in it sees itself. */
#ifndef SDP_CLI_EXPLAIN_H
#define SDP_CLI_EXPLAIN_H

#include "cli/proc.h"
#include "conf/rule.h"
#include "sdp_core/base/address.h"

struct subject {
    struct identity identity;
    uid_t user;
    struct proc_path root; /* where its files are; "" for our own */
};

/* A name, a path, or an interpreter with its arguments, as if it were started from here. */
struct subject subject_of_command(const char *command);

/* Unless `keeps_own_rules`, this command takes on the process's variables and folder, and root also its rights, for
 * good. Exits if it cannot be seen. */
struct subject subject_of_process(pid_t pid, bool keeps_own_rules);

struct rights {
    struct owner owner;
    gid_t *groups; /* to be freed */
    size_t group_count;
    uint64_t capabilities;
};

struct rights rights_of(pid_t pid);

/* For root. Enters `root` unless that is "". False with errno. */
bool take_rights(const struct rights *rights, const char *root);

struct held_connection {
    enum role role;
    union address local, peer;
};

/* To be freed. */
struct held_connection *connections_of_process(pid_t pid, size_t *count);

#endif
