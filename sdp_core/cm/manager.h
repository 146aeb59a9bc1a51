/* A connection manager carries the letters of a handshake between two hosts, and vouches for the address that they came
 * from. Everything here runs on the service thread. A new manager is one file and a row in managers.c. */
#ifndef SDP_CM_MANAGER_H
#define SDP_CM_MANAGER_H

#include "conf/settings.h"
#include "sdp_core/address.h"
#include "sdp_core/cm/adapter.h"

/* One conversation: the head of each manager's own structure. */
struct call {
    const struct connection_manager *manager;
    void *owner;               /* the handshake's; NULL until an OFFER has found its connection */
    union address local, peer; /* of the TCP connection; at the listener, the ports mean nothing */

    /* Only from a manager that has `route`. */
    struct port *port;
    uint8_t local_gid[16], peer_gid[16];
};

struct connection_manager {
    enum manager id;
    bool (*serves)(const struct card *port);

    /* Awaits calls for the TCP client whose own end is `local`. A handle, or NULL if it cannot. */
    void *(*listen)(const union address *local, int socket);
    void (*unlisten)(void *handle);
    /* Calls the TCP client at `peer`; call_ready or call_ended follows. NULL if it cannot. */
    struct call *(*dial)(const union address *local, const union address *peer);
    bool (*send)(struct call *, const struct letter *);
    /* Frees the call, after what was sent. Nothing more is heard of it. */
    void (*hang_up)(struct call *);

    /* Optional: the manager itself picks the ports, and completes the attributes for each state of the queue pair.
     * Such a call lasts as long as the queue pair, and its CONFIRM does not reach the listener. */
    bool (*route)(struct call *, struct ibv_qp_attr *attributes, int *mask);
    /* Optional: a listener writes in a REDIRECT how to reach it, and the dialler reads that. */
    void (*describe)(const union address *dialler, struct letter *redirect);
    void (*learn)(const union address *listener, const struct letter *redirect);

    void (*retire)(void); /* no call or listener is left */
    void (*forked)(void);
};

extern const struct connection_manager *const managers[MANAGER_COUNT];
extern const struct connection_manager cma_manager, scm_manager, ucm_manager;

enum ending {
    ENDING_REFUSED, /* nobody listens yet, or the other end hung up */
    ENDING_SILENT,  /* no answer in time */
    ENDING_UNABLE,  /* this manager cannot reach that host */
};

/* The handshake's side. Each may hang up; call_ended always does. */
void call_ready(struct call *call);
void call_received(struct call *call, const void *bytes, size_t size);
void call_ended(struct call *call, enum ending ending);

/* For managers that join ports by their cards. */
static inline bool is_not_iwarp(const struct card *port)
{
    return port->fabric != FABRIC_IWARP;
}

#endif
