/* Events that concern every connection of the process. All keep errno. */
#ifndef SDP_PROCESS_PROCESS_H
#define SDP_PROCESS_PROCESS_H

#include <stdbool.h>

#include "sdp_core/base/reason.h"
#include "sdp_core/base/vfork.h"

/* At load, and harmless again: another library's constructor may open a socket before ours has run. */
void process_begin(void);

void process_before_fork(void);
void process_in_parent(void);
void process_in_child(void);
void process_before_vfork(void);

/* Returns every connection and stops counting as their holder. process_stay undoes that, after a failed exec. */
void process_leave(bool exiting);
void process_stay(void);

/* Returns every connection and ends the service thread. Nothing moves until this thread calls process_resume. */
void process_suspend(enum reason reason);
void process_resume(void);
void process_suspend_for_good(enum reason reason);

/* Suspends and resumes: connections move again as they get busy. */
void process_start_over(enum reason reason);
bool process_can_start_over(void); /* the service thread runs, and the caller may wait for it */

/* A limit has changed: starts over if the rings now take more than their share. */
void process_fit_memory_limits(void);

/* Gives the service thread, if there is one, the privileges of the calling thread; or else ends it. */
void process_follow_caller(void);
/* The same after a system call has changed them. Where no new thread is allowed, the old one repeats the call. */
void process_follow_call(long number, const long arguments[6], long result);

/* After a change of privileges: the processes that have met us must do so anew. Open channels stay. */
void process_forget_peers(void);

/* As process_suspend_for_good, after which the library makes no system call of its own. */
void process_confine(enum reason reason);
bool process_is_confined(void);

#endif
