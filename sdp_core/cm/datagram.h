/* The one unreliable datagram queue pair of this process, which carries CM messages for ucm. On the service thread. */
#ifndef SDP_CM_DATAGRAM_H
#define SDP_CM_DATAGRAM_H

#include <string.h>

#include "sdp_core/cm/adapter.h"

/* Where another process's datagrams arrive. */
struct ud_address {
    struct port_info port;
    uint32_t qpn;
};

static inline bool ud_address_same(const struct ud_address *a, const struct ud_address *b)
{
    return a->qpn == b->qpn && a->port.lid == b->port.lid && !memcmp(a->port.gid, b->port.gid, sizeof a->port.gid);
}

/* Opens it unless it is open. It closes by itself if its port fails. */
bool datagram_open(void (*receive)(const void *bytes, size_t size));
void datagram_close(void);
void datagram_forked(void);

/* NULL while it is closed. */
const struct ud_address *datagram_own_address(void);

/* Fills in the CM message's own datagram address. Any datagram may be lost. */
void datagram_send(const struct ud_address *to, const struct cm_message *message);

#endif
