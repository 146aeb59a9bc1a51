/* What a process tells `sdp stat`. The asker sends one request on the process's abstract Unix socket, and reads a head,
 * a record for each connection, and the end of the stream. Both are on one host, so numbers are in its own order. */
#ifndef SDP_CONNECTION_STATUS_FORMAT_H
#define SDP_CONNECTION_STATUS_FORMAT_H

#include <stdint.h>

#include "sdp_core/base/address.h"
#include "sdp_core/base/totals.h"

/* The process id follows, then a slash and a random number, so that nobody can take the name first. */
#define STATUS_NAME_PREFIX "libsdp-status/"

/* Any change to this file, or to the list of reasons, needs a new version. It stays the first word of both the request
 * and the head. */
enum { STATUS_VERSION = 2 };

struct status_request {
    uint32_t version, unused;
};

/* Bytes that crossed a fast path. */
struct traffic {
    uint64_t sent, received, zero_copied;
};

struct status_head {
    uint32_t version, connection_count;
    uint32_t is_off, size;   /* of this head */
    uint64_t moves, returns; /* these and `moved` include connections that have ended */
    struct traffic moved;
    char program[64];
    uint64_t totals_id;
    struct totals totals;
};

struct status_connection {
    union address local, peer;
    uint16_t is_server, is_returning;
    uint32_t returns;
    uint64_t inode;
    struct traffic moved;
    uint64_t tcp_sent, tcp_received;
    uint32_t unread, unacknowledged; /* in the rings */
    char path[16];                   /* empty on TCP */
    char device[64];
    char reason[24]; /* a code; empty while moved */
    char peer_reason[24], particulars[64];
};

_Static_assert(sizeof(struct status_connection) == 312, "a new version is due");

#endif
