/* What `sdp off`, `sdp on` and `sdp reload` have ordered. A process may have no thread to tell, so an order is a state,
 * which each connection looks at before it moves: the off switch, and a mailbox that the command writes through
 * /proc/PID/mem. A service thread also looks whenever someone connects to its status socket. */
#ifndef SDP_CONNECTION_ORDERS_H
#define SDP_CONNECTION_ORDERS_H

#include "conf/flat_rules.h"
#include "sdp_core/connection/connection.h"

enum { MOST_SOCKETS_OFF = 32 };

struct mailbox {
    uint64_t sockets_off[MOST_SOCKETS_OFF]; /* inodes; a 0 ends them */
    struct flat_rules rules;
};

extern struct mailbox mailbox;

/* Puts new rules in force, if there are any. Returns what tells those in force from any others. */
uint64_t orders_take_rules(void);

/* What the rules, or the socket's family, decide. `peer` is NULL for a listener. */
struct decision connection_decide(const struct connection *connection, enum role role, const union address *server,
                                  const union address *peer);

/* The rest need the control lock. */

/* Why the connection may not move, or stay moved. `is_off` is process_is_off's. */
enum reason orders_obstacle(struct connection *connection, bool is_off);

/* Since the last call. */
bool orders_have_changed(void);

#endif
