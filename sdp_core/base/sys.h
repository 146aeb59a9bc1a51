/* System calls that bypass libc: they leave errno alone, are no cancellation points, and never meet our own wrappers.
 */
#ifndef SDP_BASE_SYS_H
#define SDP_BASE_SYS_H

#include <errno.h>
#include <poll.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#ifndef SYS_epoll_pwait2
#define SYS_epoll_pwait2 441
#endif

static inline long sys_call(long number, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    register long r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = a;
    register long x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d;
    register long x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = f;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
#else
#error "libsdp runs on x86-64 and arm64"
#endif
}

/* SYS(close, fd): the result, or a negative errno. */
#define SYS(...) SYS_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define SYS_PADDED(name, a, b, c, d, e, f, ...) \
    sys_call(SYS_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

static inline size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t most(size_t a, size_t b)
{
    return a > b ? a : b;
}

/* For under a second. */
static inline void sys_sleep(size_t nanoseconds)
{
    SYS(nanosleep, &(struct timespec){.tv_nsec = (long)nanoseconds});
}

/* What poll reports for one descriptor right now. */
static inline unsigned sys_poll_now(int fd, unsigned events)
{
    struct pollfd entry = {.fd = fd, .events = (short)events};
    long result;
    do
        result = SYS(ppoll, &entry, 1, &(struct timespec){0});
    while (result == -EINTR);
    return (unsigned short)entry.revents;
}

/* An integer socket option; `fallback` where the kernel lacks it. */
static inline int sys_option(int fd, int level, int name, int fallback)
{
    int value = 0;
    socklen_t size = sizeof value;
    return SYS(getsockopt, fd, level, name, &value, &size) < 0 ? fallback : value;
}

static inline long sys_set_option(int fd, int level, int name, int value)
{
    return SYS(setsockopt, fd, level, name, &value, sizeof value);
}

#endif
