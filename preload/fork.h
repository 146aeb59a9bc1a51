/* New processes that bypass the handlers of pthread_atfork. */
#ifndef SDP_PRELOAD_FORK_H
#define SDP_PRELOAD_FORK_H

#include <stdbool.h>

/* Before a clone with these flags. True if it is a kind of fork, and fork_finish must follow on both sides. */
bool fork_prepare(unsigned long flags);
void fork_finish(bool is_child);

/* Whether a new process may have been refused because the service thread counts against the program's limit. */
bool fork_may_lack_our_place(int error);

#endif
