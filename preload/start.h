/* The library's own beginning and end. */
#ifndef SDP_PRELOAD_START_H
#define SDP_PRELOAD_START_H

/* Returns every connection, as the process is about to end. */
void finish(void);

#endif
