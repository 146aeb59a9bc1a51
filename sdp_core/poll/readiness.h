/* What poll would say of a managed connection. */
#ifndef SDP_POLL_READINESS_H
#define SDP_POLL_READINESS_H

#include "sdp_core/connection/connection.h"
#include "sdp_core/sleep/alarm.h"

enum { READABLE = POLLIN | POLLRDNORM, WRITABLE = POLLOUT | POLLWRNORM, ALWAYS_REPORTED = POLLERR | POLLHUP };

struct readiness {
    unsigned ready;  /* known without the kernel */
    unsigned kernel; /* the events that the TCP socket answers for; 0 if it need not be asked */
    int fd;          /* that socket */
    bool has_doorbells;
    bool is_relayed;   /* the path has doorbells, but none for this waiter, whose wake-up will be late */
    bool on_ring;      /* a wanted event can come through memory, so spinning can see it */
    uint64_t arrivals; /* grows when bytes reach the ring */
    uint64_t stamp;    /* with READINESS_READ_STAMP, if the ring has bytes: see `stamp` in path.h */
};

enum {
    READINESS_ARM = 1,            /* a later change rings a doorbell or wakes the connection's watchers */
    READINESS_STAMP_IF_EMPTY = 2, /* if the ring is empty, the next arrival is stamped with its time */
    READINESS_STAMP_ALWAYS = 4,
    READINESS_READ_STAMP = 8,
};

/* With signals deferred. READINESS_ARM leases doorbells for the alarm, which may be NULL. */
void readiness_of(struct stream *stream, unsigned wanted, unsigned flags, struct alarm *alarm,
                  struct readiness *readiness);

/* The same for reading alone, and only if the ring serves it with no questions asked: else nothing is ready. */
void readiness_of_ring(struct stream *stream, unsigned flags, struct readiness *readiness);

#endif
