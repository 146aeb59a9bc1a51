/* Returns that the program brings about: hand-overs, shutdown, close, and the end of the process. All keep errno. */
#ifndef SDP_CONNECTION_RETURN_H
#define SDP_CONNECTION_RETURN_H

#include "sdp_core/base/clock.h"
#include "sdp_core/connection/connection.h"

/* When these return, the kernel has the whole stream, or will get the rest when a stopped peer goes on. After the
 * second the connection never moves again. */
void return_for_now(struct connection *connection, enum reason reason);
void return_for_good(struct connection *connection, enum reason reason);

/* For many connections under one deadline: begin each, then wait for all. Under the control lock. */
void return_begin(struct connection *connection, enum reason reason, bool for_good);
void return_begin_all(enum reason reason);
void return_finish_all(void);

/* Under the control lock: a return that nobody waits for. It has no deadline, and so never ends in a reset. */
void return_in_background(struct connection *connection, enum reason reason, bool for_good);

/* Returns all for good, while the service thread is paused for a fork. */
void return_all_unaided(enum reason reason);

/* False: call the kernel. */
bool return_for_shutdown(struct connection *connection, int how);

/* Under the control lock, just before the program's last descriptor for it is closed. True if the library goes on
 * with a descriptor of its own. */
bool return_for_close(struct connection *connection);

#endif
