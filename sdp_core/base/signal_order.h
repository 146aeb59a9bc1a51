/* A deferred signal is queued again, which puts a real-time one behind later ones of its number. So the thread keeps
 * what it has deferred, and each arrival takes the oldest of that in exchange for its own. For signal handlers. */
#ifndef SDP_BASE_SIGNAL_ORDER_H
#define SDP_BASE_SIGNAL_ORDER_H

#include <signal.h>

/* Queues the signal to this thread again. All signals stay blocked until the handler returns. */
void signal_order_put_back(int number, const siginfo_t *info);

/* Before the program's handler: makes `info` the oldest of its number. */
void signal_order_restore(int number, siginfo_t *info);

/* A child inherits no pending signal. */
void signal_order_forked(void);

#endif
