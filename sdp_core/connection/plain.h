/* Calls that go to libc while a connection is on TCP. They are counted, since a direction can move only when none of
 * them is in the kernel and our count of its bytes is the kernel's. */
#ifndef SDP_CONNECTION_PLAIN_H
#define SDP_CONNECTION_PLAIN_H

#include "sdp_core/connection/connection.h"

/* A call that is cancelled, or left by longjmp, never hands its ticket back: that direction then stays on TCP. So a
 * ticket holds no reference, and its generation tells whether the connection is still the same one. */
struct ticket {
    struct connection *connection; /* NULL: no ticket */
    struct direction *direction;
    uint32_t generation;
};

/* False if the connection is managed, or must be claimed anew. A connection that is on TCP for good needs no ticket,
 * and gives none. */
bool plain_enter(struct ticket *ticket, struct connection *connection, struct direction *direction);

/* `moved` is the call's result: a count of bytes that left the stream, if it is positive. Keeps errno. */
void plain_leave(struct ticket *ticket, long moved);

/* Counts a data call that the stream made on TCP, under the direction's lock. True if it is time for move_consider. */
bool plain_count(struct connection *connection, struct direction *direction, size_t moved);

#endif
