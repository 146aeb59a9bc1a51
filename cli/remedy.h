#ifndef SDP_CLI_REMEDY_H
#define SDP_CLI_REMEDY_H

struct advice {
    char meaning[256], remedy[256];
};

/* The row of docs/reasons.md for a reason's code. */
struct advice advice_for(const char *code);

#endif
