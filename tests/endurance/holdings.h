/* What a process holds: descriptors, mappings, memory, threads and RDMA objects. */
#ifndef SDP_TESTS_HOLDINGS_H
#define SDP_TESTS_HOLDINGS_H

/* Call it with no connection open. The first call sets the marks, and a later one fails if a count stays above. */
void check_holdings(void);

#endif
