/* Threads of the library's own. They block every signal, and nobody joins them. All keep errno. */
#ifndef SDP_BASE_THREAD_H
#define SDP_BASE_THREAD_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Once, under no lock. */
void thread_prepare(void);

/* On a small stack. It calls malloc, so it is not for a signal handler. */
bool thread_start(void *(*function)(void *), void *argument);

/* Makes one system call and ends. It has no stack, and libc does not know of it. `flags` is CLONE_FILES or 0. *is_busy,
 * if given, is set until it ends. Its id, or a negative errno. */
long thread_for_one_call(long flags, _Atomic uint32_t *is_busy, long call, long a, long b, long c);

/* Waits until the kernel no longer counts a thread that is about to end, for at most `span`. */
void thread_await_end(long id, uint64_t span);

#endif
