#include "common/input/report.h"

#include <stdarg.h>
#include <stdio.h>

/* C0, DEL, and the C1 range as UTF-8 writes it. */
static bool is_control(const unsigned char *at, unsigned char previous)
{
    if (at[0] == 0xc2)
        return at[1] >= 0x80 && at[1] <= 0x9f;
    return at[0] < ' ' || at[0] == 0x7f || (previous == 0xc2 && at[0] >= 0x80 && at[0] <= 0x9f);
}

size_t escape_controls(char *out, size_t size, const char *text)
{
    size_t length = 0;
    unsigned char previous = 0;

    for (const unsigned char *at = (const unsigned char *)text; *at && length + sizeof "\\xNN" <= size; at++) {
        if (is_control(at, previous))
            length += (size_t)snprintf(out + length, size - length, "\\x%02x", *at);
        else
            out[length++] = (char)*at;
        previous = *at;
    }
    out[length] = '\0';
    return length;
}

__attribute__((format(printf, 3, 0))) static void add(struct report *report, bool is_error, const char *format,
                                                      va_list arguments)
{
    char line[16] = "", raw[REPORT_SIZE], finding[REPORT_SIZE];

    if (report->line)
        snprintf(line, sizeof line, ":%u", report->line);
    int length = snprintf(raw, sizeof raw, "%.500s%s: %s", report->source, line, is_error ? "" : "warning: ");
    vsnprintf(raw + length, sizeof raw - (size_t)length, format, arguments);
    escape_controls(finding, sizeof finding, raw);
    report->errors += is_error;
    char *first = is_error ? report->first_error : report->first_warning;
    if (!*first)
        snprintf(first, REPORT_SIZE, "%s", finding);
    if (report->print)
        report->print(finding);
}

bool report_error(struct report *report, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add(report, true, format, arguments);
    va_end(arguments);
    return false;
}

void report_warning(struct report *report, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add(report, false, format, arguments);
    va_end(arguments);
}
