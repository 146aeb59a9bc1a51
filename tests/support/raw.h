/* System calls that no preloaded library can see; libc's syscall() is wrapped. */
#ifndef SDP_TESTS_RAW_H
#define SDP_TESTS_RAW_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>

/* Returns the result, or a negative errno value. */
long raw_syscall(long number, const long arguments[6]);
#define RAW(number, ...) raw_syscall(number, (const long[6]){__VA_ARGS__})

bool raw_send_all(int fd, const void *data, size_t size);
bool raw_receive_all(int fd, void *data, size_t size);

/* The bytes that the kernel's TCP has received on this socket. A FIN counts 1. */
long kernel_received(int fd);

#endif
