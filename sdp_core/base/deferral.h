/* No signal handler of the program runs while its thread is inside the library: the signal is put back and arrives
 * when the thread leaves. So a handler may call anything, or longjmp, and finds no lock held. */
#ifndef SDP_BASE_DEFERRAL_H
#define SDP_BASE_DEFERRAL_H

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "sdp_core/base/sys.h"

struct signal_deferral {
    unsigned depth;
    unsigned fork_depth;        /* the part of `depth` that the handlers of a fork hold while libc works */
    volatile uint64_t deferred; /* bit N-1: signal N waits for deferral_leave */
    uint64_t blocked;           /* those of them that we blocked */
    /* The timeout of the coming sleep. A deferred signal zeroes it, so one that comes just before is not slept on. */
    volatile struct timespec sleep_for;
    const void *handler_frame; /* while one of the program's handlers runs */
};

extern _Thread_local struct signal_deferral deferral;

/* As the system calls take them. */
struct kernel_sigaction {
    void *handler;
    unsigned long flags;
    void *restorer;
    uint64_t mask;
};

static inline uint64_t signal_bit(int number)
{
    return UINT64_C(1) << (number - 1);
}

void deferral_deliver(void);

static inline void deferral_enter(void)
{
    deferral.depth++;
    atomic_signal_fence(memory_order_seq_cst);
}

/* Leaves, but lets no signal in yet: deferral_admit or deferral_leave must follow soon. */
static inline void deferral_step_out(void)
{
    atomic_signal_fence(memory_order_seq_cst);
    deferral.depth--;
    atomic_signal_fence(memory_order_seq_cst);
}

static inline void deferral_admit(void)
{
    if (UNLIKELY(deferral.deferred) && !deferral.depth)
        deferral_deliver();
}

static inline void deferral_leave(void)
{
    deferral_step_out();
    deferral_admit();
}

/* Enters, and locks the mutex. Signals get in while it waits: the holder may be a thread that a collector has stopped.
 */
void deferral_enter_and_lock(pthread_mutex_t *mutex);

/* Between the handlers of a fork, libc waits for locks that a thread which a collector has stopped may hold. The
 * collector waits for this thread in turn, so there a signal from another thread of the process is not deferred. */
void deferral_begin_fork(void);
void deferral_end_fork(void);

/* From a signal handler. False if the thread is outside the library, and the program's handler may run. */
bool deferral_hold_signal(int number, siginfo_t *info, void *context);

/* Whether every deferred signal's handler asked for SA_RESTART. */
bool deferral_restarts(void);

bool deferral_in_handler(void);

/* The program is calling something that allocates. If it is in a handler, that cannot have interrupted malloc, and may
 * well be one that never returns, as in a child that it has forked. */
static inline void deferral_note_allocation(void)
{
    if (!deferral.depth)
        deferral.handler_frame = NULL;
}

#endif
