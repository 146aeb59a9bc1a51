#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/message.h"
#include "cli/print.h"

static bool matches_any_name(const struct name *globs)
{
    for (const struct name *glob = globs; glob; glob = glob->next)
        if (!strcmp(glob->text, "*"))
            return true;
    return !globs;
}

static bool matches_any_port(const struct port_range *ranges)
{
    for (const struct port_range *range = ranges; range; range = range->next)
        if (range->first <= 1 && range->last == UINT16_MAX)
            return true;
    return !ranges;
}

static bool catches_all(const struct rule *rule, enum role role)
{
    return (rule->role == ROLE_ANY || rule->role == (int)role) && matches_any_name(rule->program) &&
           matches_any_name(rule->host) && !rule->user && !rule->address.prefix && !rule->peer.prefix &&
           matches_any_port(rule->ports);
}

/* Returns whether some process could match the rule's names. */
static bool check_names(const struct rule *rule, struct report *report)
{
    bool has_program = !rule->program, has_user = !rule->user;

    for (const struct name *glob = rule->program; glob; glob = glob->next) {
        if (strchr(glob->text, '/'))
            report_warning(report,
                           "this rule never matches \"%.60s\": program is compared with a base name, without folders",
                           glob->text);
        else
            has_program = true;
    }
    for (const struct name *user = rule->user; user; user = user->next)
        has_user |= user->id != NO_USER;
    if ((rule->program && strchr(rule->program->text, ',')) || (rule->host && strchr(rule->host->text, ',')))
        report_warning(report,
                       "a comma in program or host is part of the name; a list is written [\"one\", \"other\"]");
    return has_program && has_user;
}

/* Valid rules that probably do not say what their author meant. */
void warn_of_surprises(const struct ruleset *ruleset, struct report *report)
{
    bool caught[] = {[ROLE_CLIENT] = false, [ROLE_SERVER] = false}, may_move = false;

    report->source = ruleset->origin;
    for (const struct rule *rule = ruleset->rules; rule < ruleset->rules + ruleset->rule_count; rule++) {
        bool is_hidden = rule->role == ROLE_ANY ? caught[ROLE_CLIENT] && caught[ROLE_SERVER] : caught[rule->role];
        report->line = rule->line;
        if (is_hidden)
            report_warning(report, "this rule is never reached: one above it matches everything");
        may_move |= check_names(rule, report) && !is_hidden && rule->use != USE_TCP;
        caught[ROLE_CLIENT] |= catches_all(rule, ROLE_CLIENT);
        caught[ROLE_SERVER] |= catches_all(rule, ROLE_SERVER);
    }
    report->line = 0;
    if (!ruleset->rule_count) {
        report_warning(report, "there is no rule, so everything stays on TCP%s",
                       ruleset->old_style ? "; the old library used sdp here" : "");
        return;
    }
    if (!may_move)
        report_warning(
            report, "nothing can move: no rule that can match says both or sdp, and what no rule matches stays on TCP");
    for (size_t role = 0; ruleset->old_style && role < COUNT_OF(caught); role++)
        if (!caught[role])
            report_warning(report,
                           "no catch-all: a %s that no rule matches stays on TCP, where the old library used both; to "
                           "keep that, end with: use both %s * *:*",
                           role_names[role], role_names[role]);
}

int check_command(int argc, char **argv)
{
    const char *file = *operands(argc, argv, 0, 1);
    struct report report = {.print = print_finding};
    struct ruleset ruleset;

    if (file) {
        ruleset_init(&ruleset, &report);
        ruleset_read_file(&ruleset, file, true, &report);
    } else {
        ruleset_load(&ruleset, &report);
    }
    if (!report.errors) {
        warn_of_surprises(&ruleset, &report);
        print_escaped(ruleset.origin);
        printf(": valid, %u rule%s\n", ruleset.rule_count, ruleset.rule_count == 1 ? "" : "s");
    }
    ruleset_free(&ruleset);
    return report.errors ? EXIT_FAILURE : EXIT_SUCCESS;
}
