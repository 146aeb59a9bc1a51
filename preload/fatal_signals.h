/* A hidden handler in place of each default action that kills: see sdp_core/process/fatal.h. All keep errno. */
#ifndef SDP_PRELOAD_FATAL_SIGNALS_H
#define SDP_PRELOAD_FATAL_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

/* libc's sigaction. Once it has been called, it is safe in a signal handler. */
int real_sigaction(int number, const struct sigaction *action, struct sigaction *old);

/* Whether the kernel raises it for an instruction, or abort does. */
bool signal_is_fault(int number);

/* After the program's action for the signal has changed. */
void fatal_signal_catch(int number);

/* Turns what the kernel reports into what the program has set. */
void fatal_signal_hide(int number, struct sigaction *action);

/* Puts the default actions back, in a process that will move nothing again. */
void fatal_signals_release(void);

#endif
