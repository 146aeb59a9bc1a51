/* Makes a call as dear as on other hardware. */
#ifndef TESTS_VERBS_PRICE_H
#define TESTS_VERBS_PRICE_H

#include <stdint.h>
#include <stdlib.h>
#include <time.h>

static inline uint64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Keeps the CPU busy. A price is "A,B": nanoseconds for each call, and for each KiB. NULL is free. */
static inline void pay(const char *price, size_t size)
{
    if (!price)
        return;
    char *rest;
    uint64_t fixed = strtoul(price, &rest, 10), each = *rest ? strtoul(rest + 1, NULL, 10) : 0;
    for (uint64_t until = nanoseconds() + fixed + each * size / 1024; nanoseconds() < until;)
        continue;
}

#endif
