/* Calls that read or write a socket where we cannot follow: each returns the connection first. */
#include <aio.h>
#include <execinfo.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "preload/libc/real.h"
#include "preload/table/track.h"

int __vdprintf_chk(int fd, int flag, const char *format, va_list arguments);

WRAPPER int vdprintf(int fd, const char *format, va_list arguments)
{
    hand_over(fd, REASON_STDIO);
    return REAL(vdprintf)(fd, format, arguments);
}

WRAPPER int dprintf(int fd, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int result = vdprintf(fd, format, arguments);
    va_end(arguments);
    return result;
}

WRAPPER int __vdprintf_chk(int fd, int flag, const char *format, va_list arguments)
{
    hand_over(fd, REASON_STDIO);
    return REAL(__vdprintf_chk)(fd, flag, format, arguments);
}

WRAPPER int __dprintf_chk(int fd, int flag, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int result = __vdprintf_chk(fd, flag, format, arguments);
    va_end(arguments);
    return result;
}

WRAPPER void backtrace_symbols_fd(void *const *addresses, int count, int fd)
{
    hand_over_for(fd, __func__);
    REAL(backtrace_symbols_fd)(addresses, count, fd);
}
ALSO_WRAPS(__backtrace_symbols_fd, backtrace_symbols_fd);

/* These two read and write any kind of descriptor. */
WRAPPER int eventfd_read(int fd, eventfd_t *value)
{
    hand_over_for(fd, __func__);
    return REAL(eventfd_read)(fd, value);
}

WRAPPER int eventfd_write(int fd, eventfd_t value)
{
    hand_over_for(fd, __func__);
    return REAL(eventfd_write)(fd, value);
}

WRAPPER int aio_read(struct aiocb *request)
{
    hand_over_for(request->aio_fildes, __func__);
    return REAL(aio_read)(request);
}

WRAPPER int aio_write(struct aiocb *request)
{
    hand_over_for(request->aio_fildes, __func__);
    return REAL(aio_write)(request);
}

WRAPPER int lio_listio(int mode, struct aiocb *const requests[], int count, struct sigevent *event)
{
    for (int i = 0; i < count; i++)
        if (requests[i])
            hand_over_for(requests[i]->aio_fildes, __func__);
    return REAL(lio_listio)(mode, requests, count, event);
}

/* On 64-bit systems the two request structures are the same. */
WRAPPER int aio_read64(struct aiocb64 *request)
{
    return aio_read((struct aiocb *)request);
}

WRAPPER int aio_write64(struct aiocb64 *request)
{
    return aio_write((struct aiocb *)request);
}

WRAPPER int lio_listio64(int mode, struct aiocb64 *const requests[], int count, struct sigevent *event)
{
    return lio_listio(mode, (struct aiocb *const *)requests, count, event);
}
