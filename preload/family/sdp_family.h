/* Sockets that the program opens as family 27 or 28. They are TCP sockets under `sdp`, whatever the rules say. */
#ifndef SDP_PRELOAD_FAMILY_SDP_FAMILY_H
#define SDP_PRELOAD_FAMILY_SDP_FAMILY_H

#include "packaging/sdp_inet.h"
#include "sdp_core/connection/connection.h"

/* Any other family is returned as it is. */
static inline int sdp_family_plain(int family)
{
    if (family == AF_INET_SDP)
        return AF_INET;
    return family == AF_INET6_SDP ? AF_INET6 : family;
}

/* Before bind or connect: makes the address and such a socket fit each other. The address may move to `room`.
 * `connection` may be NULL. */
void sdp_family_adapt(struct connection *connection, const struct sockaddr **address, socklen_t *size,
                      union address *room);

/* SDP_ZCOPY_THRESH, which a socket that is not under `sdp` lacks, as TCP does. The last two give a negative errno. */
static inline bool sdp_family_owns_option(const struct connection *connection, int level, int name)
{
    return connection && level == IPPROTO_TCP && name == SDP_ZCOPY_THRESH &&
           (connection->sdp_options.is_sdp_family || connection->policy.decision.use == USE_SDP);
}
long sdp_family_set_threshold(struct connection *connection, const void *value, socklen_t size);
long sdp_family_get_threshold(const struct connection *connection, void *value, socklen_t *size);

/* Tells a socket of ib_sdp the threshold, if one is set. */
void sdp_family_pass_threshold(const struct connection *connection, int fd);

#endif
