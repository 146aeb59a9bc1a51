/* Creating, connecting and destroying a queue pair. On the service thread, but for queue_pair_stop. */
#ifndef SDP_VERBS_QUEUE_PAIR_H
#define SDP_VERBS_QUEUE_PAIR_H

#include "sdp_core/verbs/channel.h"

struct queue_pair_name {
    uint32_t qpn;
    uint32_t lid;
    uint8_t gid[16];
};

/* What the two ends have agreed so far. */
struct terms {
    uint8_t request_nonce[NONCE_SIZE], reply_nonce[NONCE_SIZE];
    struct queue_pair_name names[2]; /* by enum role */
    struct port_info peer_port;      /* unless the manager routes */
    enum manager manager;
    uint8_t mtu, peer_flags;
    bool has_hello, has_verdict;
};

bool queue_pair_create(struct queue_pair *queue_pair, struct port *port, const struct terms *terms);
bool queue_pair_add_memory(struct queue_pair *queue_pair, size_t ring_size);
bool queue_pair_connect(struct queue_pair *queue_pair, const struct terms *terms);
void queue_pair_stop(struct queue_pair *queue_pair);
/* Ends the CM connection, if there is one. */
void queue_pair_release_cm(struct queue_pair *queue_pair);
/* Leaves the channel ready for another handshake. */
void queue_pair_destroy(struct queue_pair *queue_pair);

#endif
