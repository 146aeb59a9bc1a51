/* The two ends of `sdp ping`. */
#ifndef SDP_CLI_PING_H
#define SDP_CLI_PING_H

#include "cli/trial.h"

void ping_serve(int fd);

/* Prints one line that begins with the label: "tcp", or the path that is hoped for. */
enum trial_outcome ping_try(const struct addrinfo *addresses, const char *label);

#endif
