/* The service thread holds no privilege that the program has given up. */
#ifndef SDP_PRELOAD_PRIVILEGES_H
#define SDP_PRELOAD_PRIVILEGES_H

/* A system call, as libc's return. If it has changed the calling thread's privileges, ours gets the same. */
long privileges_call(long number, const long arguments[6]);

#endif
