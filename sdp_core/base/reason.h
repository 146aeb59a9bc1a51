/* Why a connection stays on TCP, returns to it, or is reset. The reasons themselves are in reason_table.h. */
#ifndef SDP_BASE_REASON_H
#define SDP_BASE_REASON_H

#include <stdbool.h>

enum reason {
#define REASON(name, code, may_pass, meaning, remedy) REASON_##name,
#include "sdp_core/base/reason_table.h"
#undef REASON
    REASON_COUNT
};

const char *reason_code(enum reason reason);
const char *reason_text(enum reason reason);
enum reason reason_of_code(const char *code); /* REASON_NONE if there is no such code */
bool reason_may_pass(enum reason reason);

/* For a failed system call of the library's own; `error` is a negative errno. */
enum reason reason_of_error(long error);

#endif
