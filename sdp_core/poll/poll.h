/* poll over any mix of connections and kernel descriptors. select and the blocking calls wait through it too. */
#ifndef SDP_POLL_POLL_H
#define SDP_POLL_POLL_H

#include "sdp_core/connection/connection.h"
#include "sdp_core/sleep/wait.h"

/* The connection behind a descriptor, or NULL. It may also prepare the descriptor for a wait in the kernel. */
typedef struct connection *poll_lookup(int fd);

/* As ppoll; a negative errno on failure. With signals not deferred. -EINVAL means that the descriptors, with ours, are
 * more than RLIMIT_NOFILE lets one poll take. A call that needs no answer from the kernel does not notice that. */
long poll_descriptors(struct pollfd *fds, size_t count, poll_lookup *lookup, struct wait *wait);

/* Sleeps until the connection has one of the events. With signals deferred, holding a reference. As ppoll. */
long poll_connection(struct connection *connection, short events, struct wait *wait);

#endif
