/* Another process that we have met. It owns what its channels have in common: the Unix socket, whose hang-up is the
 * news of its death, the board, and the doorbells. Under the control lock, but for the atomic members. */
#ifndef SDP_SHM_PEER_H
#define SDP_SHM_PEER_H

#include "sdp_core/base/service.h"
#include "sdp_core/shm/layout.h"
#include "sdp_core/shm/proof.h"
#include "sdp_core/sleep/doorbell.h"

/* The link, and the first doorbell each way. */
enum { PEER_DESCRIPTORS = 3 };

struct shm_channel;

struct shm_doorbell {
    struct doorbell doorbell;
    struct peer *peer;
    bool refuses_descriptors; /* see peer_socket.h */
};

struct peer {
    /* A stale pointer may touch these, so they outlast the peer. */
    struct shm_doorbell doorbells[SHM_DOORBELLS]; /* those that wake us; 0 is the link, and has no descriptor here */
    struct work_item work;                        /* has the service thread do whatever is due */

    struct watch link;
    struct link_ends ends;
    struct timer resume, expiry;
    struct board *board; /* NULL once the peer is gone */
    unsigned side;       /* ours, on the board */
    size_t ring_size;
    atomic_bool hung_up;
    bool is_retired; /* it serves the channels that it has, and gets no more */

    atomic_uint doorbell_count, their_doorbell_count; /* each counts doorbell 0 */
    int their_doorbells[SHM_DOORBELLS];
    atomic_bool wants_doorbell;
    bool lacks_room_for_doorbell; /* then we try for no more */

    LIST_HEAD(, shm_channel) channels; /* open, or being claimed */
    TAILQ_HEAD(, shm_channel) unsent_claims;
    unsigned claims_in_flight, channels_opened, channels_mapped;
    uint32_t last_serial;
    uint64_t bytes_at_survey;
    TAILQ_ENTRY(peer) of_all;
};

TAILQ_HEAD(peer_list, peer);
extern struct peer_list peers; /* the last to have opened a channel comes first */

/* Takes over the descriptor in *link and the mapping, unless it gives NULL. */
struct peer *peer_create(int *link, const struct link_ends *ends, struct board *board, unsigned side, size_t ring_size);

/* A peer that has lost its last channel ends after a while. It ends at once if it can get no other. */
void peer_expire_later(struct peer *peer);
void peer_note_opened(struct peer *peer);

/* The mapped ones. Two rendezvous at once can make one process several peers. */
unsigned peer_channels_of_process(const struct peer *peer);

bool peer_takes_claims(const struct peer *peer);
/* Before a claim is made or accepted. It retires a peer whose link was proved under other keys than today's. Only the
 * service thread reads them, so on another this is also false while they are due to be read again. */
bool peer_check_key(struct peer *peer);
/* The peer at the other end of a new link, if we have met that process and it takes claims. */
struct peer *peer_find(const struct link_ends *ends);

/* Whether a new peer would be within the budget of descriptors, and within the share of its process, if that is given.
 * Spare alarms and peers without channels make way at once, and a peer whose channels are idle soon. The rendezvous has
 * `held` descriptors already. */
bool peers_make_room(const struct link_ends *ends, unsigned held);

void peers_retire(void);
void peers_forked(void);

#endif
