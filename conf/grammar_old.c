/* OFED's grammar:
 *     use FAMILY ROLE PROGRAM ADDRESS:PORTS
 *     log [min-level N] [destination stderr | destination syslog | destination file NAME]
 */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "common/input/text.h"
#include "common/log/log.h"
#include "conf/grammar.h"

#define USE_FORM "use sdp|tcp|both server|client PROGRAM ADDRESS:PORTS"

enum { MAX_ERRORS = RULESET_MAX_RULES };

static bool is_java_statement(const char *word)
{
    return text_same(word, "bind") || text_same(word, "connect");
}

/* The first line that only one of the grammars could hold decides. */
bool is_old_grammar(const char *text)
{
    for (const char *line = text; *line; line = strchr(line, '\n') + 1) {
        char word[sizeof "connect?"] = "";
        line += strspn(line, " ");
        size_t length = strcspn(line, " =:#\n");
        const char *next = line + length + strspn(line + length, " ");

        memcpy(word, line, length < sizeof word ? length : sizeof word - 1);
        if (*next == '=' || (*next == ':' && !is_java_statement(word)) || *line == '/' || *line == '@')
            return false;
        if (text_same(word, "use") || text_same(word, "log") || is_java_statement(word))
            return true;
        if (strcspn(line, "=;{(\"\n") < strcspn(line, "#\n"))
            return false;
    }
    return true;
}

/* Returns an empty word at the end of the line. */
static char *next_word(char **line)
{
    char *word = *line + strspn(*line, " "), *end = strchrnul(word, ' ');

    *line = *end ? end + 1 : end;
    *end = '\0';
    return word;
}

static bool set(struct rule *rule, const char *name, const char *text, struct report *report)
{
    return field_set(field_find(rule_fields, name), rule, text, report);
}

bool parse_endpoints(char *text, struct rule *rule, struct report *report)
{
    char *colon = strrchr(text, ':');

    if (!colon || strchr(colon, ']') || strchr(colon, '/'))
        return report_error(report, "\"%.60s\" has no port: write ADDRESS:PORTS, with * for any", text);
    *colon = '\0';
    if (!*text_trim(text) || !*text_trim(colon + 1))
        return report_error(report, "ADDRESS:PORTS lacks a part; were its stars lost? *:* matches everything");
    return set(rule, "address", text, report) &&
           (strcmp(text_trim(colon + 1), "*") == 0 || set(rule, "ports", colon + 1, report));
}

static const char *role_of(const char *word)
{
    if (text_same(word, "listen"))
        return "server";
    return text_same(word, "connect") ? "client" : word;
}

/* Returns false if no more rules can be held. */
static bool parse_use(struct ruleset *ruleset, char *line, struct report *report)
{
    const char *family = next_word(&line), *role = role_of(next_word(&line)), *program = next_word(&line);
    struct rule rule = rule_for_everything;

    if (!*line) {
        report_error(report, "too few words; the form is: " USE_FORM);
        return true;
    }
    if (!set(&rule, "use", family, report) || !set(&rule, "role", role, report) ||
        !parse_endpoints(text_trim(line), &rule, report) ||
        (strcmp(program, "*") != 0 && !set(&rule, "program", program, report))) {
        fields_free(rule_fields, &rule);
        return true;
    }
    /* Here 0.0.0.0/0 is every address, not only IPv4. */
    if (rule.address.prefix == V4_MAPPED_BITS && IN6_IS_ADDR_V4MAPPED(&rule.address.address))
        rule.address = rule_for_everything.address;
    rule.line = report->line;
    return ruleset_add(ruleset, &rule, report);
}

static bool parse_log_destination(struct ruleset *ruleset, char **line, struct report *report)
{
    const char *destination = next_word(line);
    char file[PATH_MAX];

    if (text_same(destination, "file")) {
        const char *name = next_word(line);
        if (!*name || strlen(name) >= sizeof file - strlen(OLD_LOG_FILE_PREFIX))
            return report_error(report, "destination file needs a name, no longer than a path");
        snprintf(file, sizeof file, OLD_LOG_FILE_PREFIX "%s", name);
        destination = file;
    } else if (!text_same(destination, "stderr") && !text_same(destination, "syslog")) {
        return report_error(report, "destination must be stderr, syslog or file NAME, not \"%.60s\"", destination);
    }
    return ruleset_set(ruleset, field_find(setting_fields, "log_destination"), destination, report);
}

static void parse_log(struct ruleset *ruleset, char *line, struct report *report)
{
    for (bool valid = true; valid && *line;) {
        const char *option = next_word(&line);
        if (text_same(option, "min-level"))
            valid = ruleset_set(ruleset, field_find(setting_fields, "log_level"), next_word(&line), report);
        else if (text_same(option, "destination"))
            valid = parse_log_destination(ruleset, &line, report);
        else
            valid = report_error(report, "log takes min-level and destination, not \"%.60s\"", option);
    }
}

void parse_old_grammar(struct ruleset *ruleset, char *text, struct report *report)
{
    for (char *line; report->errors < MAX_ERRORS && (line = text_next_line(&text, report));) {
        bool looks_new = strchr(line, '=');
        const char *statement = next_word(&line);

        if (text_same(statement, "use")) {
            if (!parse_use(ruleset, line, report))
                return;
        } else if (text_same(statement, "log")) {
            parse_log(ruleset, line, report);
        } else if (is_java_statement(statement)) {
            report_error(report,
                         "\"%s\" belongs in a file for Java (-Dcom.sun.sdp.conf=FILE); a rule here reads: " USE_FORM,
                         statement);
        } else if (looks_new) {
            report_error(report, "a new-style setting in an old-style file; `sdp convert` rewrites the old lines");
        } else {
            report_error(report, "a line must begin with use, log or #, not \"%.60s\"", statement);
        }
    }
}
