/* A deferred signal is queued again, which puts a real-time one behind later ones of its number. So the thread keeps
 * what it has deferred, and each arrival takes the oldest of that in exchange for its own. */
#ifndef SDP_BASE_SIGNAL_ORDER_H
#define SDP_BASE_SIGNAL_ORDER_H

#include <signal.h>

/* Queues the signal to this thread again. All signals stay blocked until the handler returns. */
void signal_order_put_back(int number, const siginfo_t *info);

/* Before the program's handler: makes `info` the oldest of its number. */
void signal_order_restore(int number, siginfo_t *info);

/* With signals deferred, before a sleep under this mask. If the mask lets in a signal that is kept, it is marked as
 * deferred and the result is NULL: the sleep would otherwise take one more from the queue at each call. */
const sigset_t *signal_order_sleep_mask(const sigset_t *mask);

/* A child inherits no pending signal. */
void signal_order_forked(void);

#endif
