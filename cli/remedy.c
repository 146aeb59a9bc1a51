#include "cli/remedy.h"

#include <stdio.h>
#include <string.h>

/* The manual's page itself, so that the two cannot differ. */
__asm__(".pushsection .rodata\nreasons_page: .incbin \"docs/reasons.md\"\n.byte 0\n.popsection");
extern const char reasons_page[] __attribute__((visibility("hidden")));

struct advice advice_for(const char *code)
{
    struct advice advice = {"This version does not know that reason.", "Use the sdp command of the library's release."};
    char start[64];
    int length = snprintf(start, sizeof start, "\n| `%.32s` | ", code);
    const char *row = strstr(reasons_page, start);

    if (row && sscanf(row + length, "%255[^|]| %255[^|]", advice.meaning, advice.remedy) == 2) {
        advice.meaning[strlen(advice.meaning) - 1] = '\0';
        advice.remedy[strlen(advice.remedy) - 1] = '\0';
    }
    return advice;
}
