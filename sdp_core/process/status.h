/* Answers `sdp stat`, and carries out orders, on the service thread. All under the control lock. */
#ifndef SDP_PROCESS_STATUS_H
#define SDP_PROCESS_STATUS_H

#include <stdbool.h>

/* Once the service thread runs; harmless again. A failure only leaves the process unable to answer. */
void status_open(void);
void status_retire(void);
void status_forked(void);

#endif
