/* Calls that give out a descriptor which is no TCP socket. If the table still has an entry for its number, a socket
 * was closed where we could not see, and writes to the new file must not go to that socket's peer. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "preload/libc/real.h"
#include "preload/table/track.h"

int __open_2(const char *path, int flags);
int __openat_2(int folder, const char *path, int flags);

static int created(int fd)
{
    track_other(fd);
    return fd;
}

static int created_pair(int result, const int fds[2])
{
    if (!result) {
        track_other(fds[0]);
        track_other(fds[1]);
    }
    return result;
}

static mode_t mode_of(int flags, va_list rest)
{
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

WRAPPER int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = mode_of(flags, rest);
    va_end(rest);
    return created(REAL(open)(path, flags, mode));
}
ALSO_WRAPS(open64, open);
ALSO_WRAPS(__open, open);
ALSO_WRAPS(__open64, open);

WRAPPER int openat(int folder, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    mode_t mode = mode_of(flags, rest);
    va_end(rest);
    return created(REAL(openat)(folder, path, flags, mode));
}
ALSO_WRAPS(openat64, openat);

WRAPPER int __open_2(const char *path, int flags)
{
    return created(REAL(__open_2)(path, flags));
}
ALSO_WRAPS(__open64_2, __open_2);

WRAPPER int __openat_2(int folder, const char *path, int flags)
{
    return created(REAL(__openat_2)(folder, path, flags));
}
ALSO_WRAPS(__openat64_2, __openat_2);

WRAPPER int creat(const char *path, mode_t mode)
{
    return created(REAL(creat)(path, mode));
}
ALSO_WRAPS(creat64, creat);

WRAPPER int mkstemp(char *pattern)
{
    return created(REAL(mkstemp)(pattern));
}
ALSO_WRAPS(mkstemp64, mkstemp);

WRAPPER int mkostemp(char *pattern, int flags)
{
    return created(REAL(mkostemp)(pattern, flags));
}
ALSO_WRAPS(mkostemp64, mkostemp);

WRAPPER int memfd_create(const char *name, unsigned flags)
{
    return created(REAL(memfd_create)(name, flags));
}

WRAPPER int eventfd(unsigned count, int flags)
{
    return created(REAL(eventfd)(count, flags));
}

WRAPPER int pipe(int fds[2])
{
    return created_pair(REAL(pipe)(fds), fds);
}
ALSO_WRAPS(__pipe, pipe);

WRAPPER int pipe2(int fds[2], int flags)
{
    return created_pair(REAL(pipe2)(fds, flags), fds);
}

WRAPPER int socketpair(int family, int type, int protocol, int fds[2])
{
    return created_pair(REAL(socketpair)(family, type, protocol, fds), fds);
}
