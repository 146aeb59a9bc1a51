/* The data calls, in all their forms. quick.h serves the commonest first. */
#ifndef SDP_IO_DATA_CALLS_H
#define SDP_IO_DATA_CALLS_H

#include <sys/uio.h>

#include "sdp_core/base/deferral.h"
#include "sdp_core/connection/plain.h"
#include "sdp_core/path/quick.h"

enum { LONGEST_CALL = 0x7ffff000 };

/* One call's buffers, and how far it has come. */
struct transfer {
    const struct iovec *parts;
    size_t part_count;
    int flags;
    size_t skip; /* of the first part */
    size_t left, done;
    bool allows_zcopy;
    struct ticket ticket;
    int fd;          /* as the program gave it */
    unsigned closes; /* the connection's count, when `fd` was known to be its own */
    const int *pipe; /* for splice: the bytes to send come from there, and the one part is only their count */
};

enum {
    STREAM_PASS = -4096,    /* call libc, then plain_leave with the transfer's ticket */
    STREAM_RESTART = -4097, /* a signal's handler has run: begin again with the descriptor */
};

/* A count, a negative errno, or one of the above. */
long connection_send(struct connection *connection, struct transfer *transfer);
long connection_receive(struct connection *connection, struct transfer *transfer);

/* FIONREAD. Negative: ask the kernel. */
long connection_unread(struct connection *connection);
/* TCP_INQ's answer: the same, but the end of the stream counts as a byte, so that the program reads on. */
int connection_inq(struct connection *connection);

#endif
