/* Creating, connecting and destroying a queue pair. On the service thread, but where it says otherwise. */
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

struct transition {
    struct ibv_qp_attr attributes;
    int mask;
};

/* What is left to do to connect it. */
struct connect_plan {
    bool connects;
    unsigned count;
    struct transition transitions[2];
};

bool queue_pair_create(struct queue_pair *queue_pair, struct port *port, const struct terms *terms);
bool queue_pair_add_memory(struct queue_pair *queue_pair, size_t ring_size);
bool queue_pair_plan(struct queue_pair *queue_pair, const struct terms *terms, struct connect_plan *plan);
/* For a blocking call: registers the memory if it is new, and carries the plan out. */
bool queue_pair_set_up(struct queue_pair *queue_pair, struct connect_plan *plan);
/* After that has failed. True if it was for want of memory. */
bool queue_pair_note_failure(struct queue_pair *queue_pair);
void queue_pair_stop(struct queue_pair *queue_pair); /* on any thread */
/* Ends the CM connection, if there is one. */
void queue_pair_release_cm(struct queue_pair *queue_pair);
/* Leaves the channel ready for another handshake. */
void queue_pair_destroy(struct queue_pair *queue_pair);

#endif
