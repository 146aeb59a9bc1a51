/* Where the readers of files and variables send their findings. */
#ifndef SDP_COMMON_INPUT_REPORT_H
#define SDP_COMMON_INPUT_REPORT_H

#include <stdbool.h>
#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum { REPORT_SIZE = 1024 };

struct report {
    const char *source; /* the file or variable being read */
    unsigned line;      /* 0 if there is none */
    unsigned errors;
    char first_error[REPORT_SIZE], first_warning[REPORT_SIZE];
    void (*print)(const char *finding); /* optional; gets every error and warning */
};

/* Each makes "SOURCE:LINE: cause". report_error returns false, for a parser to pass on. */
bool report_error(struct report *report, const char *format, ...) __attribute__((format(printf, 2, 3)));
void report_warning(struct report *report, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Copies as much as fits, with control characters spelled \xNN. Returns the length. */
size_t escape_controls(char *out, size_t size, const char *text);

#endif
