/* io_uring reads, writes and waits without libc. */
#ifndef SDP_PRELOAD_IO_URING_H
#define SDP_PRELOAD_IO_URING_H

/* io_uring_setup and io_uring_enter, as libc's syscall() takes them. */
long io_uring_system_call(long number, const long arguments[6]);

#endif
