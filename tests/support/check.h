/* Assertions, deadlines and seeded chance. A failure in any thread or child of a side fails the case. */
#ifndef SDP_TESTS_CHECK_H
#define SDP_TESTS_CHECK_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum { KIB = 1024, MIB = 1024 * 1024 };

/* Notes the place that a failure or a stall will name. */
void checkpoint(const char *file, int line);
#define HERE checkpoint(__FILE__, __LINE__)

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
long expect_range(const char *file, int line, const char *text, long got, long low, long high);
long expect_equal(const char *file, int line, const char *text, long got, long wanted);
int expect_ok(const char *file, int line, const char *text, long got);
void expect_error(const char *file, int line, const char *text, long got, int error);

#define EXPECT_RANGE(value, low, high) \
    (HERE, expect_range(__FILE__, __LINE__, #value, (long)(value), (long)(low), (long)(high)))
#define EXPECT(value, wanted) (HERE, expect_equal(__FILE__, __LINE__, #value, (long)(value), (long)(wanted)))
#define EXPECT_TRUE(condition) (HERE, (condition) ? (void)0 : (HERE, fail("expected %s", #condition)))
#define EXPECT_ERROR(call, error) (HERE, expect_error(__FILE__, __LINE__, #call, (long)(call), error))
/* The result of a call that must not fail. */
#define OK(call) (HERE, expect_ok(__FILE__, __LINE__, #call, (long)(call)))

long now_us(void);
void sleep_us(long microseconds);

/* How long anything that must happen may take. */
int patience_ms(void);
void pause_or_give_up(long start_us, const char *awaited);
#define AWAIT(condition)                             \
    for (long await_start = now_us(); !(condition);) \
    HERE, pause_or_give_up(await_start, #condition)

uint64_t scramble(uint64_t value);
/* Each thread has its own sequence, which starts from the run's seed and `stream`. */
void seed_random(uint64_t stream);
long random_below(long limit);
/* From 1 to 2^bits, each power of two as likely as the next. */
long random_size(int bits);

#endif
