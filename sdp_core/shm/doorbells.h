/* Waking the other end. A sleeper sets the bit of its doorbell in each lane that it waits for. The other end clears the
 * bit, marks the channel's id on the board, and rings that doorbell unless an earlier mark has done so. Doorbell 0 is
 * the service thread's, which passes the news on to sleepers that have none. */
#ifndef SDP_SHM_DOORBELLS_H
#define SDP_SHM_DOORBELLS_H

#include "sdp_core/shm/peer.h"

enum { SERVICE_DOORBELL = 1 }; /* its bit */

/* On any thread, while the peer has a channel. `doorbells` has a bit for each. */
void doorbells_ring(struct peer *peer, uint64_t doorbells, unsigned their_id);
/* The number of the alarm's doorbell; or 0, and then one more is made if there is room. */
unsigned doorbells_lease(struct peer *peer, struct alarm *alarm);

/* The rest need the control lock. */

/* Gives a new channel its id. False if there is none left. */
bool doorbells_enrol(struct shm_channel *shm);
/* From now on only this peer's marks wake the channel; with NULL, none. */
void doorbells_connect(struct shm_channel *shm, struct peer *peer);

/* On the service thread. These two open descriptors, and fail if those are short. The second takes *socket. */
bool doorbells_add(struct peer *peer);
bool doorbells_accept(struct peer *peer, unsigned number, int *socket);
void doorbells_answer_for_service(struct peer *peer);

void doorbells_forked(void);

#endif
