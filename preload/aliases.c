/* Further names under which libc exports calls that we wrap. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/select.h>
#include <unistd.h>

#include "preload/libc/real.h"

/* glibc 2.35 and 2.36 declare poll's array write-only. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

WRAPPER ssize_t __read(int fd, void *bytes, size_t count)
{
    return read(fd, bytes, count);
}

WRAPPER ssize_t __write(int fd, const void *bytes, size_t count)
{
    return write(fd, bytes, count);
}

WRAPPER ssize_t __send(int fd, const void *bytes, size_t count, int flags)
{
    return send(fd, bytes, count, flags);
}

WRAPPER int __connect(int fd, const struct sockaddr *address, socklen_t size)
{
    return connect(fd, address, size);
}

WRAPPER int __close(int fd)
{
    return close(fd);
}

WRAPPER int __dup2(int fd, int target)
{
    return dup2(fd, target);
}

WRAPPER int __fcntl(int fd, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    long argument = va_arg(rest, long);
    va_end(rest);
    return fcntl(fd, command, argument);
}

WRAPPER int __poll(struct pollfd *fds, nfds_t count, int timeout)
{
    return poll(fds, count, timeout);
}

WRAPPER int __select(int count, fd_set *reading, fd_set *writing, fd_set *failing, struct timeval *timeout)
{
    return select(count, reading, writing, failing, timeout);
}
