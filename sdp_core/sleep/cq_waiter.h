/* Waking a sleeper through the service thread takes two context switches. So while only one thread of the program
 * sleeps at a time, the service thread can leave it a descriptor to watch, and that thread then wakes itself. */
#ifndef SDP_SLEEP_CQ_WAITER_H
#define SDP_SLEEP_CQ_WAITER_H

#include "sdp_core/base/service.h"

struct post {
    const int *fd;
    void (*answer)(struct post *); /* the descriptor is readable; on the sleeper's thread, which holds no lock */
    struct errand relief;          /* requested when the sleepers cannot keep the post */
};

/* On the service thread. There is one post at most. The sleeper may be away for any time, so look in on it. */
bool sentry_was_alone(void);        /* since the last call, there have been sleeps, and never two at once */
void sentry_set(struct post *post); /* after NULL, no answer is running */

/* Around each sleep. Returns the descriptor to watch, or -1. */
int sentry_begin_sleep(bool can_watch);
void sentry_end_sleep(bool readable);

void sentry_forked(void);

#endif
