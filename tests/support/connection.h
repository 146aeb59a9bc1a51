/* Opening the connections under test, and proving by the kernel's counters which path they are on. */
#ifndef SDP_TESTS_CONNECTION_H
#define SDP_TESTS_CONNECTION_H

#include <netinet/in.h>
#include <stdbool.h>

#include "tests/support/far.h"

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* NATIVE is the family of the control connection. LOOPBACK6 works on one host only. */
enum family { NATIVE, V4_MAPPED, LOOPBACK6 };

socklen_t address_size(const union address *address);
int port_of(const union address *address);
union address near_address(enum family family, int port);
union address far_address(enum family family, int port);

/* A listener on a free port of this side's address. */
int open_listener(enum family family, int *port);

far_step far_listen; /* takes a family, returns the port */
far_step far_accept;
far_step far_connect; /* takes a port */

struct opening {
    enum family near_family, far_family;
    void (*prepare)(int fd); /* called on the near client before connect, or on the near listener */
    bool cold;               /* no warm-up */
};

/* Makes a new connection the current one. A case that connects by itself calls this first, and warm_up last. */
void begin_connection(void);
int open_connection(struct opening how);
void use_connection(int index);

/* Plays ping-pong until the connection is on the path that the run expects. */
void warm_up(int fd);
/* One ping-pong, which also shows that no stray byte is on its way. */
void prove_open(int fd);
/* Since the warm-up TCP has carried nothing; or, where the run expects TCP, the payload and not a byte more. */
void prove_still_on_path(int fd);
/* Keeps a new connection busy for as long as a move usually takes; TCP must have carried all of it. */
void prove_stays_on_tcp(int fd);

#endif
