/* What a process holds: descriptors, mappings, memory, threads and RDMA objects. */
#ifndef SDP_TESTS_HOLDINGS_H
#define SDP_TESTS_HOLDINGS_H

/* With a moved connection that is close-on-exec: every count must be above 0. */
void prove_holdings_show(void);

/* Call it with no connection open. The first call sets the marks, and a later one fails if a count stays above. */
void check_holdings(void);

#endif
