/* How one queue pair passes from one connection to the next. No I/O happens here.
 *
 * Each end's last word for a connection is BYE, so once both have said it nothing of that connection is on its way.
 * The TCP client's end may then send a CLAIM for another, and the server's end answers ACCEPT if and when it has that
 * connection. A later claim replaces an earlier one, and the generation tells which was accepted. */
#ifndef SDP_VERBS_REUSE_H
#define SDP_VERBS_REUSE_H

#include "sdp_core/protocol/machine.h"

enum { GENERATIONS = 1 << 24 };

struct claim {
    uint16_t client_port, server_port;
    uint8_t secret[SECRET_SIZE]; /* for the connection's marker */
};

enum acceptance { ACCEPTED_NOTHING, ACCEPTED_LATEST, ACCEPTED_EARLIER };

struct reuse {
    bool peer_left;  /* it has said BYE, and no connection has begun since */
    bool peer_parks; /* as that BYE said */
    bool is_claimed;
    enum acceptance acceptance;
    uint32_t generation; /* of the latest claim */
    struct claim claim;  /* at the server's end */
};

void reuse_hear_bye(struct reuse *reuse, bool parks);
void reuse_hear_claim(struct reuse *reuse, uint32_t generation, const struct claim *claim);
/* False if nothing was claimed. */
bool reuse_hear_accept(struct reuse *reuse, uint32_t generation);

/* The rest are for an end that has said BYE, and has forgotten the last connection once this was true. */
bool reuse_may_park(const struct reuse *reuse);

/* If true, the client's end sends CLAIM with the generation. */
bool reuse_claim(struct reuse *reuse);
/* Unless that is nothing, the channel is in use again, and must say BYE if it has no such connection any more. */
enum acceptance reuse_take_acceptance(struct reuse *reuse);

/* If true, the server's end sends ACCEPT with the generation, and the channel is this connection's. */
bool reuse_accept(struct reuse *reuse, uint16_t client_port, uint16_t server_port);

#endif
