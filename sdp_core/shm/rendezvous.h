/* Meeting the process at the other end of a connection, when no peer claims it. Under the control lock. */
#ifndef SDP_SHM_RENDEZVOUS_H
#define SDP_SHM_RENDEZVOUS_H

#include "sdp_core/shm/shm.h"

/* Posts the attempt, and looks further if that is in vain. rendezvous_end must follow. */
enum reason rendezvous_begin(struct shm_channel *shm);
void rendezvous_end(struct shm_channel *shm);

/* The peer from which the connection was being claimed has gone. */
void rendezvous_retry_soon(struct shm_channel *shm);

/* Our privileges have changed, and a listener tells those that it was made with. */
void rendezvous_listen_anew(void);

void rendezvous_forked(void);

#endif
