/* Calls that can block, made for the service thread. Each gets a thread that ends with it, and that holds no lock of
 * ours. All under the control lock. */
#ifndef SDP_BASE_BLOCKING_H
#define SDP_BASE_BLOCKING_H

#include "sdp_core/base/service.h"

/* It, and all that `run` touches, must stay as they are while it is pending. */
struct blocking_call {
    void (*run)(struct blocking_call *);
    void (*done)(struct blocking_call *); /* a later callback */
    bool needs_no_fork; /* `run` takes a lock that a child would inherit, so the service thread must make the call */
    bool is_pending;
    TAILQ_ENTRY(blocking_call) link;
};

/* On the service thread. Where no thread can be started, that makes the call itself. */
void blocking_begin(struct blocking_call *call);

bool blocking_is_idle(void);
/* Waits until no call is pending, and the kernel no longer counts their threads. */
void blocking_finish_all(void);
/* Waits for the threads that exist now, which have the privileges of an earlier service thread. Drops the lock. */
void blocking_outlast_threads(void);
/* At most so many of the process's threads are these. Under no lock. */
unsigned blocking_threads(void);
void blocking_forked(void);

#endif
