/* A double of the ib_sdp module. Its sockets are TCP sockets of another network namespace, so like the module's they
 * have ports of their own and meet only each other. A dealer in that namespace hands them out. */
#ifndef SDP_TESTS_MODULE_H
#define SDP_TESTS_MODULE_H

#include <sys/socket.h>
#include <sys/un.h>

/* From $MODULE_DEALER. */
struct sockaddr_un dealer_address(void);

/* One descriptor over a Unix socket; `call` is SYS_sendmsg or SYS_recvmsg. */
long pass_descriptor(long call, long channel, int *fd);

/* Unseen by the library. `family` is AF_INET or AF_INET6. */
int module_socket(int family);

#endif
