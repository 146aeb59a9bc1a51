#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/message.h"
#include "cli/print.h"

static bool catches_all(const struct rule *rule, enum role role)
{
    return (rule->role == ROLE_ANY || rule->role == (int)role) && (!rule->program || !strcmp(rule->program, "*")) &&
           (!rule->host || !strcmp(rule->host, "*")) && !rule->address.prefix && !rule->peer.prefix &&
           rule->ports.first <= 1 && rule->ports.last == UINT16_MAX;
}

/* Valid rules that probably do not say what their author meant. */
void warn_of_surprises(const struct ruleset *ruleset, struct report *report)
{
    bool caught[] = {[ROLE_CLIENT] = false, [ROLE_SERVER] = false};

    report->source = ruleset->origin;
    for (const struct rule *rule = ruleset->rules; rule < ruleset->rules + ruleset->rule_count; rule++) {
        report->line = rule->line;
        if (rule->role == ROLE_ANY ? caught[ROLE_CLIENT] && caught[ROLE_SERVER] : caught[rule->role])
            report_warning(report, "this rule is never reached: one above it matches everything");
        if (rule->program && strchr(rule->program, '/'))
            report_warning(report, "this rule never matches: program is compared with a base name, without folders");
        caught[ROLE_CLIENT] |= catches_all(rule, ROLE_CLIENT);
        caught[ROLE_SERVER] |= catches_all(rule, ROLE_SERVER);
    }
    report->line = 0;
    if (!ruleset->rule_count) {
        report_warning(report, "there is no rule, so everything stays on TCP%s",
                       ruleset->old_style ? "; the old library used sdp here" : "");
        return;
    }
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
