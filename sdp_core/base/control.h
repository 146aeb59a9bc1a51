/* The control lock covers all that is not a data call: creating and ending connections, channels and descriptors.
 * It is recursive, and defers signals. Order: control, an epoll set, a connection's incoming direction, its outgoing
 * direction, a path's own locks, a connection's watchers. */
#ifndef SDP_BASE_CONTROL_H
#define SDP_BASE_CONTROL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

void control_lock(void);
void control_unlock(void);
/* The service thread must not count as a thread of the program's that is inside the library: see fd_gate.h. */
void control_lock_for_service(void);

/* On the service thread: lets a thread that waits for the lock have it first. */
void control_yield(void);

/* Sleeps without the lock until control_announce or the deadline. False once the deadline has passed. */
bool control_wait(uint64_t deadline);
void control_announce(void);
/* The same on a futex that other processes share, for at most `span`. */
void control_wait_on(_Atomic uint32_t *word, uint32_t seen, uint64_t span);

/* In the child of a fork that was made under the lock. */
void control_forked(void);

#endif
