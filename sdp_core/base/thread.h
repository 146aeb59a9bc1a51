/* Threads of the library's own. They block every signal, and nobody joins them. All keep errno. */
#ifndef SDP_BASE_THREAD_H
#define SDP_BASE_THREAD_H

#include <stdbool.h>
#include <stdint.h>

/* Once, under no lock. */
void thread_prepare(void);

/* On a small stack. It calls malloc, so it is not for a signal handler. */
bool thread_start(void *(*function)(void *), void *argument);

/* Waits until the kernel no longer counts a thread that is about to end, for at most `span`. */
void thread_await_end(long id, uint64_t span);

#endif
