/* The two ends of `sdp ping`. They are ordinary TCP programs, which ping.c starts under the library. */
#ifndef SDP_CLI_PING_H
#define SDP_CLI_PING_H

#include <netdb.h>

/* A trial's exit status. */
enum trial_outcome { TRIAL_MOVED, TRIAL_FAILED, TRIAL_STAYED = 3 };

int ping_listen(const struct addrinfo *addresses);

/* Prints one line that begins with the label: "tcp", or the path that is hoped for. */
enum trial_outcome ping_try(const struct addrinfo *addresses, const char *label);

#endif
