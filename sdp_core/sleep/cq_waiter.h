/* Waking a sleeper through the service thread takes two context switches. So while only one thread of the program
 * sleeps at a time, the service thread can leave it a descriptor to watch, and that thread then wakes itself. */
#ifndef SDP_SLEEP_CQ_WAITER_H
#define SDP_SLEEP_CQ_WAITER_H

#include "sdp_core/base/service.h"

struct cq_watch {
    const int *fd;
    void (*answer)(struct cq_watch *); /* the descriptor is readable; on the sleeper's thread, which holds no lock */
    struct work_item hand_back;        /* requested when the sleepers cannot go on watching */
};

/* On the service thread. There is one watch at most. The sleeper may be away for any time, so look in on it. */
bool cq_waiter_was_alone(void); /* since the last call, there have been sleeps, and never two at once */
void cq_waiter_delegate(struct cq_watch *cq_watch); /* after NULL, no answer is running */

/* Around each sleep. Returns the descriptor to watch, or -1. */
int cq_waiter_begin_sleep(bool can_watch);
void cq_waiter_end_sleep(bool readable);

void cq_waiter_forked(void);

#endif
