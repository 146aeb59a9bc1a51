/* Echo servers in processes of their own, their clients, and what the library holds for them. */
#ifndef SDP_TESTS_ECHO_H
#define SDP_TESTS_ECHO_H

#include "tests/support/tools.h"

enum { OWN_PROCESSES = UNCONNECTED | ONE_ROLE | ENDS };

/* On *port, or on a free one if that is 0. Any number may share it. */
int listen_on_port(int *port);
int connect_to_port(int port);

/* Runs `serve` in a child that holds no other socket, and closes the listener. */
pid_t start_server(void (*serve)(int listener), int listener);
void end_server(pid_t server);

void serve_by_epoll(int listener);
long serve_one(int fd); /* until it ends */

/* One checked round trip. True if TCP carried none of it. */
bool echo(int fd);
void echo_until_moved(const int *fds, size_t count);

/* Those in the top tenth of the limit, which the program must not have reached. */
int count_library_descriptors(pid_t process);
/* This process's Unix sockets that came of a rendezvous. */
int count_links(void);

void set_descriptor_limit(long limit);

#endif
