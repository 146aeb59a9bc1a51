/* The one message that each end sends on the Unix socket: a version and a ring size, with descriptors. */
#ifndef SDP_SHM_HELLO_H
#define SDP_SHM_HELLO_H

#include <stddef.h>
#include <stdint.h>

#include "sdp_core/base/reason.h"

struct hello_bytes {
    char magic[8];
    uint32_t version, ring_size;
};

struct hello {
    size_t ring_size;
    int proof, memory; /* -1 if absent; the dialler sends no memory */
};

/* Both take and give the descriptors; hello_close closes them. */
enum reason hello_send(int link, const struct hello *hello);
enum reason hello_receive(int link, struct hello *hello); /* REASON_NOT_BUSY: it has yet to come */
void hello_close(struct hello *hello);

/* Checks what the peer sent, and gives its ring size. */
enum reason hello_decode(const void *bytes, size_t count, size_t *ring_size);

#endif
