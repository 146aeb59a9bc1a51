/* Connecting by a kernel family. SMC falls back to TCP by itself, so its socket is swapped in at once. ib_sdp does not:
 * its socket connects on the side, while the descriptor only seems to. The service thread then swaps it in, or else
 * connects the descriptor by TCP. So the program never sees the first failure, and never blocks for it. */
#ifndef SDP_PRELOAD_FAMILY_DIAL_H
#define SDP_PRELOAD_FAMILY_DIAL_H

#include <sys/socket.h>

enum { DIAL_PASS = 1 };

/* Before the program's connect. Its result, with a negative errno; or DIAL_PASS: call the kernel. */
long dial(int fd, const struct sockaddr *address, socklen_t size);

#endif
