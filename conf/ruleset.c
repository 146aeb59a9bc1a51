#include "conf/ruleset.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/input/environment.h"
#include "common/input/text.h"
#include "conf/grammar.h"
#include "conf/users.h"

void ruleset_init(struct ruleset *ruleset, struct report *report)
{
    *ruleset = (struct ruleset){.settings.devices = ruleset->devices, .origin = "the built-in default", .root = ""};
    report->source = ruleset->origin;
    report->line = 0;
    fields_set_initial(setting_fields, &ruleset->settings, report);
}

void ruleset_free(struct ruleset *ruleset)
{
    for (unsigned i = 0; i < ruleset->rule_count; i++)
        fields_free(rule_fields, &ruleset->rules[i]);
    free(ruleset->rules);
    fields_free(setting_fields, &ruleset->settings);
}

static uint64_t bit_of(const struct field *setting)
{
    return UINT64_C(1) << (setting - setting_fields);
}

bool ruleset_was_given(const struct ruleset *ruleset, const char *setting)
{
    return ruleset->given & bit_of(field_find(setting_fields, setting));
}

bool ruleset_set(struct ruleset *ruleset, const struct field *setting, const char *text, struct report *report)
{
    ruleset->given |= bit_of(setting);
    return field_set(setting, &ruleset->settings, text, report);
}

static bool make_room(struct ruleset *ruleset, struct report *report)
{
    if (ruleset->rule_count == RULESET_MAX_RULES)
        return report_error(report, "more than the limit of %d rules", RULESET_MAX_RULES);
    if (ruleset->rule_count < ruleset->rule_capacity)
        return true;
    unsigned capacity = 2 * ruleset->rule_capacity + 4;
    struct rule *larger = reallocarray(ruleset->rules, capacity, sizeof *larger);
    if (!larger)
        return report_error(report, "out of memory");
    ruleset->rules = larger;
    ruleset->rule_capacity = capacity;
    return true;
}

bool ruleset_add(struct ruleset *ruleset, struct rule *rule, struct report *report)
{
    if (!make_room(ruleset, report)) {
        fields_free(rule_fields, rule);
        return false;
    }
    ruleset->rules[ruleset->rule_count++] = *rule;
    return true;
}

void ruleset_old_transports(const struct ruleset *ruleset, struct preference *transports)
{
    *transports = ruleset->settings.transports;
    if (ruleset_was_given(ruleset, "transports") || transports->items[0] == TRANSPORT_KERNEL_SDP ||
        access(KERNEL_SDP_FILE, F_OK) != 0)
        return;
    memmove(transports->items + 1, transports->items, transports->count++);
    transports->items[0] = TRANSPORT_KERNEL_SDP;
}

static void become_old_style(struct ruleset *ruleset)
{
    ruleset->old_style = true;
    ruleset_old_transports(ruleset, &ruleset->settings.transports);
}

void ruleset_parse(struct ruleset *ruleset, char *clean_text, struct report *report)
{
    report->line = 0;
    if (is_old_grammar(clean_text)) {
        parse_old_grammar(ruleset, clean_text, report);
        become_old_style(ruleset);
    } else {
        parse_new_grammar(ruleset, clean_text, report);
        users_resolve(ruleset, report);
    }
    report->line = 0;
}

void ruleset_read_file(struct ruleset *ruleset, const char *path, bool may_wait, struct report *report)
{
    report->source = ruleset->origin = path;
    report->line = 0;

    char *text = text_read_file(ruleset->root, path, may_wait, report);
    if (text)
        ruleset_parse(ruleset, text, report);
    free(text);
}

void ruleset_read_variables(struct ruleset *ruleset, struct report *report)
{
    for (const char *name = environment_next(NULL); name; name = environment_next(name)) {
        if (!text_starts(name, VARIABLE_PREFIX) || strcmp(name, RULES_FILE_VARIABLE) == 0 ||
            strcmp(name, SUMMARY_VARIABLE) == 0 || strcmp(name, SUMMARY_LINK_VARIABLE) == 0)
            continue;
        const struct field *setting = field_find(setting_fields, name + strlen(VARIABLE_PREFIX));
        report->source = name;
        if (!setting)
            report_warning(report, "no such setting; `sdp --help` lists them");
        else if (*environment_get(name))
            ruleset_set(ruleset, setting, environment_get(name), report);
    }
    if (environment_overflowed()) {
        report->source = "the environment";
        report_error(report, "the " VARIABLE_PREFIX " variables are too long");
    }
}

static void use_for_everything(struct ruleset *ruleset, enum use use, struct report *report)
{
    struct rule rule = rule_for_everything;

    rule.use = (int)use;
    ruleset_add(ruleset, &rule, report);
}

static bool has_default_file(const char *root)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s" DEFAULT_RULES_FILE, root);
    return faccessat(AT_FDCWD, path, F_OK, 0) == 0 || errno != ENOENT;
}

void ruleset_load(struct ruleset *ruleset, struct report *report)
{
    ruleset_load_under(ruleset, "", report);
}

void ruleset_load_under(struct ruleset *ruleset, const char *root, struct report *report)
{
    const char *named = environment_get(RULES_FILE_VARIABLE);
    const char *simple = environment_simple_variable();

    ruleset_init(ruleset, report);
    ruleset->root = root;
    if (simple) {
        ruleset->origin = simple;
        use_for_everything(ruleset, USE_SDP, report);
        become_old_style(ruleset);
    } else if (named && *named) {
        ruleset_read_file(ruleset, named, false, report);
    } else if (has_default_file(root)) {
        ruleset_read_file(ruleset, DEFAULT_RULES_FILE, false, report);
    } else {
        use_for_everything(ruleset, USE_BOTH, report);
    }
    if (report->errors) {
        /* No part of a broken file stays in force. */
        ruleset_free(ruleset);
        ruleset_init(ruleset, report);
    }
    ruleset_read_variables(ruleset, report);
    if (report->errors) {
        while (ruleset->rule_count)
            fields_free(rule_fields, &ruleset->rules[--ruleset->rule_count]);
    }
}
