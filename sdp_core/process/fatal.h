/* On verbs, bytes that send has accepted die with the process, and on any path so do those that a relative without the
 * channel would read next. So before a signal kills it, every connection returns. The service thread does the work: the
 * signal's handler may be inside malloc, or on a tiny stack. */
#ifndef SDP_PROCESS_FATAL_H
#define SDP_PROCESS_FATAL_H

#include <signal.h>
#include <stdbool.h>

/* The callback installs the handlers. It runs once such a channel has opened, and then in each forked child.
 */
void fatal_register(void (*update_handlers)(void));

/* Under the control lock. */
void fatal_channel_opened(void);
void fatal_forked(void);

/* The rest are for signal handlers. They keep errno, take no lock, and call nothing in libc but the clock. */

/* Whether this process has opened such a channel, and another thread is there to return it. */
bool fatal_needs_return(void);

/* The process is going to die of this signal: the returns begin, and it is killed at their deadline if it still lives.
 */
void fatal_begin(int number);

/* Has every connection returned, and waits for that until the deadline. Unless fatal_begin came first, they may move
 * again. */
void fatal_return_all(void);

/* Sleeps if the process is dying of another signal than `number`, so that the first one decides the exit status. */
void fatal_defer_to_others(int number);

/* Sends the signal to this thread with its default action. It arrives when it is unblocked. */
void fatal_raise(int number, const siginfo_t *info);

#endif
