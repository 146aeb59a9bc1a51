/* Which script an interpreter was started for. No I/O, no allocation. */
#ifndef SDP_COMMON_INPUT_SCRIPT_H
#define SDP_COMMON_INPUT_SCRIPT_H

#include <stdbool.h>

/* Its base name, or Python's module; "" if there is none. `executed` is the path that execve was given, or NULL. */
const char *script_name(char *const *argv, const char *executed);

bool is_interpreter(const char *program);

#endif
