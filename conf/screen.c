/* A pass over a new-style file before libconfig sees it. */
#include <string.h>

#include "conf/grammar.h"

/* libconfig's time grows with the square of a group's size. */
enum { MAX_DEPTH = 16, MAX_NAMES_IN_GROUP = 256, MAX_VALUES = 16 * RULESET_MAX_RULES };

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_*."

struct screen {
    unsigned depth, values;
    unsigned names[MAX_DEPTH + 1], opened_on[MAX_DEPTH + 1];
    char *opener[MAX_DEPTH + 1];
    char *comma; /* the previous token, if it was a comma */
};

static char *refuse(struct report *report, const char *cause)
{
    report_error(report, "%s", cause);
    return NULL;
}

/* Each of these returns the end of the token at `at`, or NULL after an error. */
static char *skip_string(char *at, struct report *report)
{
    for (at++; *at != '"'; at++) {
        if (*at == '\\')
            at++;
        if (*at == '\n')
            return refuse(report, "a string lacks its closing quote");
    }
    return at + 1;
}

static char *skip_block_comment(char *at, struct report *report)
{
    char *end = strstr(at + 2, "*/");

    if (!end)
        return refuse(report, "a comment lacks its closing */");
    for (; at < end; at++)
        report->line += *at == '\n';
    return end + 2;
}

static char *skip_word(char *at, struct report *report)
{
    uint64_t number = 0;

    /* libconfig 1.5 would wrap it round. */
    if (read_number(at, &number) && number > INT32_MAX)
        return refuse(report, "the number is too large");
    return at + strspn(at, WORD_CHARACTERS);
}

static char *skip_token(struct screen *screen, char *at, struct report *report)
{
    char *comma = screen->comma;

    screen->comma = *at == ',' ? at : NULL;
    if (strchr(",=:", *at) && ++screen->values > MAX_VALUES)
        return refuse(report, "the file holds too many values");
    if (*at == '"')
        return skip_string(at, report);
    if (strchr(WORD_CHARACTERS, *at))
        return skip_word(at, report);
    if (*at == '@')
        return refuse(report, "@include is not supported: keep the rules in one file");
    if (*at & 0x80)
        return refuse(report, "a character that is not ASCII stands outside a string; use plain \" for quotes");
    if (strchr("=:", *at) && ++screen->names[screen->depth] > MAX_NAMES_IN_GROUP)
        return refuse(report, "more than the limit of 256 names in one group");
    if (strchr("{([", *at)) {
        if (screen->depth == MAX_DEPTH)
            return refuse(report, "brackets nest deeper than the limit of 16");
        screen->names[++screen->depth] = 0;
        screen->opened_on[screen->depth] = report->line;
        screen->opener[screen->depth] = at;
    } else if (strchr("})]", *at) && screen->depth) {
        char *opener = screen->opener[screen->depth--];
        if (*opener == '[' && *at == ']') { /* only in ( ) does libconfig let numbers and strings mix */
            *opener = '(';
            *at = ')';
        }
        if (comma)
            *comma = ' '; /* only libconfig 1.7 and later take a comma after the last item */
    }
    return at + 1;
}

bool screen_for_libconfig(char *text, struct report *report)
{
    struct screen screen = {0};

    report->line = 1;
    for (char *at = text; *at;) {
        if (*at == ' ' || *at == '\n')
            report->line += *at++ == '\n';
        else if (*at == '#' || strncmp(at, "//", 2) == 0)
            at = strchr(at, '\n');
        else if (strncmp(at, "/*", 2) == 0)
            at = skip_block_comment(at, report);
        else
            at = skip_token(&screen, at, report);
        if (!at)
            return false;
    }
    report->line = screen.opened_on[screen.depth];
    return !screen.depth || report_error(report, "a bracket that opens here is never closed");
}
