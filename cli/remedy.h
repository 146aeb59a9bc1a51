#ifndef SDP_CLI_REMEDY_H
#define SDP_CLI_REMEDY_H

struct advice {
    const char *code, *meaning, *remedy;
};

/* The code may come from another process, and so from another release. */
struct advice advice_for(const char *code);

#endif
