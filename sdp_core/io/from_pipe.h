/* A send whose bytes lie in a pipe. A pipe cannot be peeked at, so they leave it only for a place that has room for
 * them. Under the outgoing lock: neither call waits, and an empty pipe ends the transfer. */
#ifndef SDP_IO_FROM_PIPE_H
#define SDP_IO_FROM_PIPE_H

#include "sdp_core/io/data_calls.h"

/* Up to `count` bytes. False if the kernel refuses, as a sandbox may. */
bool from_pipe_to_ring(struct transfer *transfer, const struct ring *ring, uint64_t *end, size_t count);

/* As transfer_by_tcp. */
long from_pipe_to_tcp(struct transfer *transfer, int socket, size_t *limit);

#endif
