/* Opening a channel with a peer that we have met. Each end posts the connection on the boards of its latest peers. The
 * end that finds it posted already sends a claim, with its proof and fresh memory, and the other answers with its own
 * proof. So having met counts for nothing: every connection is proved anew. Under the control lock. */
#ifndef SDP_SHM_CLAIM_H
#define SDP_SHM_CLAIM_H

#include "sdp_core/shm/message.h"
#include "sdp_core/shm/shm.h"

/* Between these two the attempt can be claimed. The second also withdraws its posts. */
void claim_begin(struct shm_channel *shm);
void claim_end(struct shm_channel *shm);

/* Leaves the peer, and closes the memory, whether the channel is open or only claimed. */
void claim_release(struct shm_channel *shm);

/* The rest open descriptors: see service_may_open. A reason ends the attempt. */

/* Unless a claim is under way: posts the connection, and claims it where it is posted already. */
enum reason claim_post(struct shm_channel *shm);
/* From a peer that is thought to have it, in place of any other. */
enum reason claim_from(struct shm_channel *shm, struct peer *peer);
void claim_post_all(struct peer *new_peer);

/* A claim, or an answer to one. */
void claim_receive(struct peer *peer, const struct message *message, const struct passed *passed);

bool claim_any_is_urgent(void);
/* Calls `forget` for each attempt. */
void claim_forked(void (*forget)(struct shm_channel *));

#endif
