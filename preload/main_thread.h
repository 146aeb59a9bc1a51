/* A process whose main thread has ended lasts as long as any other, and the service thread must not be that one. */
#ifndef SDP_PRELOAD_MAIN_THREAD_H
#define SDP_PRELOAD_MAIN_THREAD_H

/* This thread is the main thread of a new process. */
void main_thread_begins(void);

/* This thread is about to end, and may be the main thread. */
void thread_ends(void);

#endif
