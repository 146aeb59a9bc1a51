/* What is known of a socket by its inode: who holds it, and whether it has moved. */
#ifndef SDP_CLI_NETSTAT_HOLDERS_H
#define SDP_CLI_NETSTAT_HOLDERS_H

#include "cli/inspect.h"

struct holder {
    uint64_t inode;
    pid_t pid;
    bool may_move; /* the process has the library, and is not off */
    bool has_moved;
    uint32_t unread, unacknowledged;
};

/* Looks anew. Without `everyone`, only at processes that have the library. */
void holders_gather(bool everyone);

/* All zero if nothing is known. */
struct holder holder_of(uint64_t inode);

#endif
