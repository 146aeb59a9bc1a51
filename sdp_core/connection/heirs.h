/* A new program inherits every socket that lacks close-on-exec, though most never look at them, and it may lack the
 * library. Such a socket moves again once /proc shows that no process which has begun since then holds it.
 * All under the control lock. */
#ifndef SDP_CONNECTION_HEIRS_H
#define SDP_CONNECTION_HEIRS_H

#include "sdp_core/connection/connection.h"

/* Any process that began at `since` (see process_walk.h) or later may hold the socket. Claim both directions first. */
void heirs_expect(struct connection *connection, uint64_t since);

/* Around a call that starts a process. Until it is over, /proc may not show that process. */
void heirs_begin_spawn(void);
void heirs_end_spawn(bool has_heirs);
bool heirs_are_coming(void);

/* While the service runs. If it gives a reason, it also has /proc searched. */
enum reason heirs_obstacle(struct connection *connection);

void heirs_retire(void); /* the service thread is about to end */
void heirs_forked(void);

#endif
