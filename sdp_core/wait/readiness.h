/* What poll would say of a managed connection. */
#ifndef SDP_WAIT_READINESS_H
#define SDP_WAIT_READINESS_H

#include "sdp_core/connection.h"

enum { READABLE = POLLIN | POLLRDNORM, WRITABLE = POLLOUT | POLLWRNORM, ALWAYS_REPORTED = POLLERR | POLLHUP };

struct readiness {
    unsigned ready;    /* known without the kernel */
    unsigned kernel;   /* the events that the TCP socket answers for; 0 if it need not be asked */
    int fd;            /* that socket */
    int doorbell;      /* or -1 */
    bool on_ring;      /* a wanted event can come through memory, so spinning can see it */
    uint64_t arrivals; /* grows when bytes reach the ring */
};

/* Inside the guard. With `arm`, a later change rings the doorbell or wakes the connection's watchers. */
void readiness_of(struct connection *connection, unsigned wanted, bool arm, struct readiness *readiness);

/* After the doorbell rang: empties it and wakes all who watch the connection. */
void readiness_answer(struct connection *connection);

#endif
