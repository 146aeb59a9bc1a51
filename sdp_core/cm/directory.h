/* The listening processes that ucm has met. No I/O happens here. */
#ifndef SDP_CM_DIRECTORY_H
#define SDP_CM_DIRECTORY_H

#include "sdp_core/cm/datagram.h"

enum { DIRECTORY_SIZE = 1024, MAX_CANDIDATES = 8 };

struct known_peer {
    union address host;
    struct ud_address ud;
    uint64_t cookie;
};

/* The oldest entry makes room for a new one. */
struct directory {
    struct known_peer entries[DIRECTORY_SIZE];
    unsigned total;
};

/* Returns the entry, which is valid but may come to describe another process. */
struct known_peer *directory_add(struct directory *directory, const struct known_peer *peer);
void directory_forget(struct known_peer *entry);

/* The processes to ask for a connection from `host`: all that are known there, or none if they are so many that
 * learning the right one by a REDIRECT is cheaper. */
unsigned directory_candidates(struct directory *directory, const union address *host,
                              struct known_peer *candidates[MAX_CANDIDATES]);

#endif
