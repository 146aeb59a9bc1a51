/* A connection manager carries the CM messages of a handshake between two hosts, and vouches for the address that they
 * came from. Everything here runs on the service thread, but for sending a REQUEST on iWARP, which can block. A new
 * manager is one file and a row in managers.c. */
#ifndef SDP_CM_MANAGER_H
#define SDP_CM_MANAGER_H

#include "conf/settings.h"
#include "sdp_core/base/address.h"
#include "sdp_core/cm/adapter.h"

/* One exchange of CM messages: the head of each manager's own structure. */
struct cm_connection {
    const struct connection_manager *manager;
    void *owner;               /* the handshake's; NULL until a REQUEST has found its connection */
    union address local, peer; /* of the TCP connection; at the listener, the ports mean nothing */

    /* Only from a manager that has `route`. */
    struct port *port;
    uint8_t local_gid[16], peer_gid[16];
};

struct connection_manager {
    enum manager id;
    bool (*serves)(const struct port_info *port);

    /* Awaits CM connections for the TCP client whose own end is `local`. A handle, or NULL if it cannot. */
    void *(*listen)(const union address *local, int socket);
    void (*unlisten)(void *handle);
    /* Connects to the TCP client at `peer`; the handler `ready` or `ended` follows. NULL if it cannot. `redirect`
     * is the client's last, or NULL. */
    struct cm_connection *(*connect)(const union address *local, const union address *peer,
                                     const struct cm_message *redirect);
    bool (*send)(struct cm_connection *, const struct cm_message *);
    /* Frees the CM connection, after what was sent. No callback follows. */
    void (*disconnect)(struct cm_connection *);

    /* Optional: the manager itself picks the ports, and completes the attributes for each state of the queue pair.
     * Such a CM connection lasts as long as the queue pair, and its CONFIRM does not reach the listener. */
    bool (*route)(struct cm_connection *, struct ibv_qp_attr *attributes, int *mask);
    /* Optional: a listener writes in a REDIRECT how to reach it. */
    void (*describe)(void *handle, const union address *connector, struct cm_message *redirect);

    void (*retire)(void); /* no CM connection or listener is left */
    void (*forked)(void);
};

extern const struct connection_manager *const managers[MANAGER_COUNT];
extern const struct connection_manager cma_manager, scm_manager, ucm_manager;

/* Once, under no lock. Without it `cma` reaches no host. */
void cma_load(void);

enum ending {
    ENDING_REFUSED, /* nobody listens yet, or the other end disconnected */
    ENDING_SILENT,  /* no answer in time */
    ENDING_UNABLE,  /* this manager cannot reach that host */
};

/* How a manager reports to the handshake, which fills this in before it listens or connects. Each may disconnect;
 * `ended` always does, though later if the manager routes. */
extern struct cm_handlers {
    void (*ready)(struct cm_connection *);
    void (*received)(struct cm_connection *, const void *bytes, size_t size);
    void (*ended)(struct cm_connection *, enum ending);
} cm_handlers;

/* For managers that join ports by their port info. */
static inline bool is_not_iwarp(const struct port_info *port)
{
    return port->fabric != FABRIC_IWARP;
}

#endif
