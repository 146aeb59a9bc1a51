/* The kernel gives a new descriptor the lowest free number, also when the service thread opens it. A program without
 * threads may count on that number for itself. So the service thread opens descriptors only while one of the program's
 * threads is inside the library, and the last of those stays inside until it has finished. */
#ifndef SDP_BASE_FD_GATE_H
#define SDP_BASE_FD_GATE_H

#include <stdbool.h>

/* On the program's threads, around a wait or a call to libc. */
void fd_gate_enter(void);
void fd_gate_leave(void); /* under no lock */
/* For one that has the control lock, and so knows that the service thread is idle. False during a load: then it is
 * still inside. */
bool fd_gate_leave_now(void);

/* On the service thread. If it fails, the next thread to enter rings `bell`. */
bool fd_gate_take(const int *bell);
/* For work that cannot wait for a program which is busy elsewhere: waits a moment, then goes ahead regardless. */
void fd_gate_take_anyway(const int *bell);
void fd_gate_release(void);
void fd_gate_withdraw(void); /* nothing is waiting any more */

/* The last thread inside also stays while another thread of ours loads libraries. That one calls the second. */
void fd_gate_begin_loading(void);
void fd_gate_end_loading(void);
bool fd_gate_is_loading(void);

void fd_gate_forked(void);

#endif
