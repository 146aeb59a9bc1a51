#include "cli/remedy.h"

#include <string.h>

#include "sdp_core/base/reason.h"

static const struct advice table[REASON_COUNT] = {
#define REASON(name, code, may_pass, meaning, remedy) {code, meaning, remedy},
#include "sdp_core/base/reason_table.h"
#undef REASON
};

struct advice advice_for(const char *code)
{
    for (enum reason reason = REASON_NONE + 1; reason < REASON_COUNT; reason++)
        if (strcmp(table[reason].code, code) == 0)
            return table[reason];
    return (struct advice){code, "this version does not know that reason",
                           "Use the sdp command of the library's release."};
}
