#include "sdp_core/base/reason.h"

#include <errno.h>
#include <string.h>

static const struct {
    const char *code, *text;
    bool may_pass;
} rows[] = {
#define REASON(name, code, may_pass, meaning, remedy) {code, meaning, may_pass},
#include "sdp_core/base/reason_table.h"
#undef REASON
};

const char *reason_code(enum reason reason)
{
    return rows[reason].code;
}

const char *reason_text(enum reason reason)
{
    return rows[reason].text;
}

enum reason reason_of_code(const char *code)
{
    for (enum reason reason = REASON_NONE; reason < REASON_COUNT; reason++)
        if (!strcmp(rows[reason].code, code))
            return reason;
    return REASON_NONE;
}

bool reason_may_pass(enum reason reason)
{
    return rows[reason].may_pass;
}

enum reason reason_of_error(long error)
{
    switch (-error) {
    case EPERM:
    case EACCES:
    case ENOSYS:
    case ENOENT:
    case EAFNOSUPPORT:
    case EPROTONOSUPPORT:
        return REASON_FORBIDDEN;
    default:
        return REASON_RESOURCES;
    }
}
