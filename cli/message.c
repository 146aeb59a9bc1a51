#include "cli/message.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/input/report.h"

const char *message_prefix = "sdp";

int complain(const char *format, ...)
{
    char raw[2 * PATH_MAX], escaped[sizeof raw];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    escape_controls(escaped, sizeof escaped, raw);
    fprintf(stderr, "%s: %s\n", message_prefix, escaped);
    return EXIT_FAILURE;
}

void print_finding(const char *finding)
{
    fprintf(stderr, "%s\n", finding);
}

void *grow_array(void *array, size_t count, size_t size)
{
    if (count & (count - 1))
        return array;
    array = reallocarray(array, count ? 2 * count : 1, size);
    if (!array)
        exit(complain("out of memory"));
    return array;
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
