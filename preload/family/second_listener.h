/* ib_sdp has ports of its own, so a server that allows both listens twice. The descriptor stays the TCP listener, and
 * that is all that another program inherits. The second listener joins each epoll set that the descriptor joins; poll
 * and select wait on a set of the two. */
#ifndef SDP_PRELOAD_FAMILY_SECOND_LISTENER_H
#define SDP_PRELOAD_FAMILY_SECOND_LISTENER_H

#include "sdp_core/connection/connection.h"

/* Accepts NULL. */
static inline bool second_listener_exists(const struct connection *listener)
{
    return listener && UNLIKELY(listener->family.second_listener >= 0);
}

/* Under the control lock. Keeps a copy of `fd`. */
bool second_listener_attach(struct connection *listener, int fd);

/* As accept4, with a negative errno. */
long second_listener_accept(int listener, struct sockaddr *address, socklen_t *size, int flags, bool *by_second);

#endif
