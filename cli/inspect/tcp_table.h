/* The kernel's list of TCP sockets, with their counts. */
#ifndef SDP_CLI_INSPECT_TCP_TABLE_H
#define SDP_CLI_INSPECT_TCP_TABLE_H

#include <sys/types.h>

#include "sdp_core/base/address.h"

struct tcp_row {
    uint64_t inode;
    union address local, peer; /* a listener's peer has port 0 */
    uint64_t written, read;
};

/* In the network namespace of `pid`; or NULL. The list is kept for the next call, until tcp_table_forget. */
const struct tcp_row *tcp_table_find(pid_t pid, uint64_t inode);
bool tcp_table_has_listener(uint16_t port); /* in that list */
void tcp_table_forget(void);

#endif
