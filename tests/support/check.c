#include "tests/support/check.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "tests/support/raw.h"
#include "tests/support/side.h"

static _Thread_local struct place thread_place;
static _Thread_local uint64_t random_state;

void checkpoint(const char *file, int line)
{
    thread_place = (struct place){file, line};
    atomic_store_explicit(&side->last_file, file, memory_order_relaxed);
    atomic_store_explicit(&side->last_line, line, memory_order_relaxed);
}

void fail(const char *format, ...)
{
    if (!atomic_exchange(&side->failed, true)) {
        int used = snprintf(side->failure, sizeof side->failure, "%s:%d: ", thread_place.file, thread_place.line);
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(side->failure + used, sizeof side->failure - (size_t)used, format, arguments);
        va_end(arguments);
    }
    for (;;)
        RAW(SYS_exit_group, 1);
}

long expect_range(const char *file, int line, const char *text, long got, long low, long high)
{
    if (got >= low && got <= high)
        return got;
    const char *cause = got == -1 ? strerror(errno) : "no error";
    checkpoint(file, line);
    if (low == high)
        fail("%s: expected %ld, got %ld (%s)", text, low, got, cause);
    fail("%s: expected %ld to %ld, got %ld (%s)", text, low, high, got, cause);
}

long expect_equal(const char *file, int line, const char *text, long got, long wanted)
{
    return expect_range(file, line, text, got, wanted, wanted);
}

int expect_ok(const char *file, int line, const char *text, long got)
{
    return (int)expect_range(file, line, text, got, 0, INT32_MAX);
}

void expect_error(const char *file, int line, const char *text, long got, int error)
{
    if (got == -1 && errno == error)
        return;
    const char *cause = got == -1 ? strerror(errno) : "no error";
    checkpoint(file, line);
    fail("%s: expected -1 (%s), got %ld (%s)", text, strerror(error), got, cause);
}

long now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

void sleep_us(long microseconds)
{
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
    while (RAW(SYS_nanosleep, (long)&left, (long)&left) == -EINTR)
        continue;
}

int patience_ms(void)
{
    return job.patience_s * 1000;
}

void pause_or_give_up(long start_us, const char *awaited)
{
    long waited = now_us() - start_us;
    if (waited > patience_ms() * 1000L)
        fail("waited %d s in vain for %s", job.patience_s, awaited);
    sleep_us(waited < 400000 ? 50 + waited / 8 : 50000);
}

/* SplitMix64's output function. */
uint64_t scramble(uint64_t value)
{
    value = (value + 1) * 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

void seed_random(uint64_t stream)
{
    random_state = scramble(scramble((uint64_t)job.seed) + stream);
}

long random_below(long limit)
{
    return (long)(scramble(random_state++) % (uint64_t)limit);
}

long random_size(int bits)
{
    long top = 1L << random_below(bits + 1);
    return top - random_below((top + 1) / 2);
}
