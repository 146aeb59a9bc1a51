/* The library's own beginning and end. */
#ifndef SDP_PRELOAD_START_H
#define SDP_PRELOAD_START_H

/* Harmless again. Another library's constructor may open a socket before ours has run. */
void start(void);

/* Returns every connection, as the process is about to end. */
void finish(void);

#endif
