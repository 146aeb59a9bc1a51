#include "cli/message.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "conf/report.h"

int complain(const char *format, ...)
{
    char raw[2 * PATH_MAX], escaped[sizeof raw];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    escape_controls(escaped, sizeof escaped, raw);
    fprintf(stderr, "sdp: %s\n", escaped);
    return EXIT_FAILURE;
}

void print_finding(const char *finding)
{
    fprintf(stderr, "%s\n", finding);
}

char *format_text(const char *format, ...)
{
    char *text;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        exit(complain("out of memory"));
    return text;
}
