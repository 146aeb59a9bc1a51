/* Handing a socket to ib_sdp or SMC. That is decided at listen or connect, the first calls that show its role, and so
 * before any path could be tried. From then on the kernel alone serves it. */
#ifndef SDP_PRELOAD_FAMILY_KERNEL_FAMILY_H
#define SDP_PRELOAD_FAMILY_KERNEL_FAMILY_H

#include "sdp_core/connection/connection.h"

/* These two accept NULL. */
static inline bool kernel_family_is_possible(const struct connection *connection)
{
    return connection && (conf_names_kernel_family() || connection->sdp_options.is_sdp_family);
}

static inline bool kernel_family_has(const struct connection *connection)
{
    return connection && connection->tcp_only == REASON_KERNEL_FAMILY;
}

/* A socket of a kernel family, made to take a TCP socket's place. */
struct substitute {
    int fd; /* non-blocking, with the options and the local address of the TCP socket */
    enum transport family;
    bool needs_tcp; /* the rule allows TCP too, and the family does not fall back by itself */
};

/* Under the control lock. The first of the decision's families that can be had, listening if `backlog` is given; its
 * `fd` is -1 if none can. A negative errno if the program's call must fail for that. */
long kernel_family_open(struct connection *connection, const struct decision *decision, const union address *server,
                        const int *backlog, struct substitute *substitute);

/* Under the control lock: swaps the socket. `fd` stays open. move_process must follow. */
void kernel_family_take(struct connection *connection, enum transport family, int fd);

/* Under the control lock: logs a connection that the family has taken, or one that it has not. */
void kernel_family_established(struct connection *connection, enum role role, const union address *peer);
void kernel_family_missed(enum transport family, const union address *server, enum reason reason);

/* Before the program's listen. A negative errno if that must fail. */
long kernel_family_listen(struct connection *connection, int backlog);

/* Tracks a socket that came from a family's listener. */
void kernel_family_accepted(const struct connection *listener, int fd, const union address *peer);

#endif
