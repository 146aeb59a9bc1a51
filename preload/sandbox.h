/* Calls after which the service thread, or our system calls, would be in the program's way. */
#ifndef SDP_PRELOAD_SANDBOX_H
#define SDP_PRELOAD_SANDBOX_H

#include "sdp_core/base/reason.h"

/* Returns every connection for good and ends the service thread. Later sockets stay on TCP, and show the reason. */
void stay_on_tcp(enum reason reason);

/* seccomp(2), for which libc has no wrapper. As libc's calls return. */
long sandbox_seccomp(long operation, long flags, long argument);

#endif
