#include <stdlib.h>
#include <time.h>

#include "bench/measure/measure.h"

enum { MOST_SAMPLES = 2000000 };
/* Long enough that reading the clock adds under 1% to a batch. */
static const double BATCH_SECONDS = 10e-6;

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

size_t repeat_for(double seconds, operation *run, void *context)
{
    size_t count = 0;
    double deadline = now() + seconds;
    do {
        for (size_t batch = count / 64 + 1; batch; batch--, count++)
            run(context);
    } while (now() < deadline);
    return count;
}

static int ascending(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

double percentile(float *samples, size_t count, double fraction)
{
    qsort(samples, count, sizeof *samples, ascending);
    return samples[(size_t)((double)count * fraction)];
}

/* Fills `samples` with the mean time of each batch, sorted. */
static size_t sample(float *samples, size_t batch, operation *run, void *context)
{
    size_t count = 0;
    double before = now(), deadline = before + options.seconds / 2;
    do {
        for (size_t i = 0; i < batch; i++)
            run(context);
        double after = now();
        samples[count++] = (float)((after - before) / (double)batch);
        before = after;
    } while (before < deadline && count < MOST_SAMPLES);
    qsort(samples, count, sizeof *samples, ascending);
    return count;
}

size_t time_operation(operation *run, void *context, unsigned legs)
{
    float *samples = allocate(MOST_SAMPLES * sizeof *samples);
    size_t singles = sample(samples, 1, run, context);
    print_result("p99", samples[singles * 99 / 100] * 1e9 / legs);
    size_t batch = 1 + (size_t)(BATCH_SECONDS / samples[singles / 2]);
    size_t batches = sample(samples, batch, run, context);
    print_result("median", samples[batches / 2] * 1e9 / legs);
    free(samples);
    return singles + batches * batch;
}
