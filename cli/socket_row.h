#ifndef SDP_CLI_SOCKET_ROW_H
#define SDP_CLI_SOCKET_ROW_H

#include "sdp_core/base/address.h"

/* A line of /proc/net/tcp or its like. */
struct socket_row {
    union address local, peer;
    unsigned state, unacknowledged, unread, user;
    uint64_t inode;
    bool is_udp;
};

/* False for the heading. Leaves `is_udp` as it is. */
bool socket_row_parse(const char *line, struct socket_row *row);

#endif
