/* usage: simulation FIRST_SEED COUNT
 * Exits with 1 and a trace at the first broken promise, and with 3 if the schedules missed a kind of outcome. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/simulation/world.h"

#define OUTCOME_TEXT(name, text) text,
static const char *const outcome_texts[] = {OUTCOMES(OUTCOME_TEXT)};

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: simulation FIRST_SEED COUNT\n", stderr);
        return 2;
    }
    uint64_t first = strtoull(argv[1], NULL, 10), count = strtoull(argv[2], NULL, 10);
    uint64_t tallies[OUTCOME_COUNT] = {0};
    for (uint64_t seed = first; seed - first < count; seed++) {
        run_schedule(seed);
        if (world.violation) {
            tracing = true;
            run_schedule(seed);
            printf("seed %" PRIu64 ": %s\n", seed, world.violation);
            return 1;
        }
        for (size_t i = 0; i < OUTCOME_COUNT; i++)
            tallies[i] += world.reached[i];
    }
    int status = 0;
    for (size_t i = 0; i < OUTCOME_COUNT; i++) {
        printf("%9" PRIu64 "  %s\n", tallies[i], outcome_texts[i]);
        if (!tallies[i])
            status = 3;
    }
    printf("%" PRIu64 " schedules kept the promise\n", count);
    return status;
}
