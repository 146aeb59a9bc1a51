/* New processes that bypass the handlers of pthread_atfork. */
#ifndef SDP_PRELOAD_FORK_H
#define SDP_PRELOAD_FORK_H

#include <stdbool.h>

/* Before a clone with these flags. True if it is a kind of fork, and fork_finish must follow on both sides. */
bool fork_prepare(unsigned long flags);
void fork_finish(bool is_child);

#endif
