/* Times and deadlines, in nanoseconds of CLOCK_MONOTONIC. */
#ifndef SDP_BASE_CLOCK_H
#define SDP_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

/* The library points this at libc's own function, as a preloaded one, such as libfaketime's, may stand still. Weak, so
 * that a program needs only this header. */
__attribute__((weak, visibility("hidden"))) int (*_Atomic clock_reader)(clockid_t, struct timespec *) = clock_gettime;

static inline uint64_t clock_now(void)
{
    struct timespec now;
    clock_reader(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/* A span of centuries counts as NEVER, so that adding it to a time cannot overflow. */
static inline uint64_t clock_span(time_t seconds, long nanoseconds)
{
    return seconds > UINT32_MAX ? NEVER : (uint64_t)seconds * SECOND + (uint64_t)nanoseconds;
}

static inline struct timespec clock_timespec(uint64_t span)
{
    return (struct timespec){.tv_sec = (time_t)(span / SECOND), .tv_nsec = (long)(span % SECOND)};
}

/* Rounded up, as epoll_wait wants it; -1 for NEVER. */
static inline int clock_milliseconds(uint64_t span)
{
    if (span == NEVER)
        return -1;
    uint64_t count = (span + MILLISECOND - 1) / MILLISECOND;
    return count > INT32_MAX ? INT32_MAX : (int)count;
}

static inline uint64_t clock_left(uint64_t deadline, uint64_t now)
{
    if (deadline == NEVER)
        return NEVER;
    return deadline > now ? deadline - now : 0;
}

#endif
