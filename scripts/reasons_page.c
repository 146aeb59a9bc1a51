/* Copies docs/reasons.md from standard input to standard output, with its table made anew. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/remedy.h"
#include "sdp_core/base/reason.h"

#define HEADER "| code | meaning | tries again | remedy |\n"

static int by_code(const void *one, const void *other)
{
    return strcmp(reason_code(*(const enum reason *)one), reason_code(*(const enum reason *)other));
}

int main(void)
{
    enum reason reasons[REASON_COUNT - 1];
    char line[1024];

    while (fgets(line, sizeof line, stdin) && strcmp(line, HEADER) != 0)
        fputs(line, stdout);
    puts(HEADER "|---|---|---|---|");
    for (unsigned i = 0; i < REASON_COUNT - 1; i++)
        reasons[i] = REASON_NONE + 1 + i;
    qsort(reasons, REASON_COUNT - 1, sizeof *reasons, by_code);
    for (unsigned i = 0; i < REASON_COUNT - 1; i++) {
        struct advice row = advice_for(reason_code(reasons[i]));
        printf("| `%s` | %c%s. | %s | %s |\n", row.code, toupper(*row.meaning), row.meaning + 1,
               reason_may_pass(reasons[i]) ? "yes" : "no", row.remedy);
    }
    return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
