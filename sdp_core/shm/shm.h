/* The path between two processes of one host: a ring each way in a sealed memfd, and a Unix socket as the doorbell. */
#ifndef SDP_SHM_SHM_H
#define SDP_SHM_SHM_H

#include "sdp_core/base/service.h"
#include "sdp_core/path.h"
#include "sdp_core/shm/layout.h"

struct shm_channel {
    struct channel channel;

    /* Under the incoming lock. */
    struct lane *in;
    uint64_t arrived; /* in->end, checked */
    uint64_t cursor;  /* what in->cursor must hold */
    bool echo_is_valid;
    char echo[SHM_ECHO_SIZE];
    unsigned one_way_reads;
    uint64_t end_at_last_read, next_look;

    _Alignas(64) struct lane *out;
    struct shm_header *header;
    size_t mapped_size;
    struct watch link; /* the Unix socket */
    atomic_bool hung_up, corrupt;
    bool started;
    bool peer_lives; /* it outlasted our fence, so its ring may yet grow */

    /* Until it is open. */
    const struct meeting *meeting;
    struct watch listener;
    struct timer retry;
    unsigned retries;
    bool is_dialler;
};

extern const struct path shm_path;

struct channel *shm_meet(const struct meeting *meeting, enum reason *why_not);
void shm_close(struct channel *channel);
void shm_forked(void);

/* Lays the channel over the mapped memory. */
void shm_attach(struct shm_channel *shm, void *memory, size_t ring_size);

#endif
