/* The grammar in libconfig's format: settings, and the lists `rules` and `devices`. */
#include <libconfig.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/input/text.h"
#include "common/loader/library.h"
#include "conf/grammar.h"

/* The structs differ between versions, so only the one that these headers describe will do. */
#if LIBCONFIG_VER_MINOR >= 8
#define LIBCONFIG_SONAME "libconfig.so.15"
#if LIBCONFIG_VER_MINOR == 8 && LIBCONFIG_VER_REVISION == 0
/* 1.8.0 kept the old soname. Both are tried, as libconfig's releases do not always update their revision here. */
#define LIBCONFIG_OTHER_SONAME "libconfig.so.11"
#endif
#elif LIBCONFIG_VER_MINOR == 7
#define LIBCONFIG_SONAME "libconfig.so.11"
#else
#define LIBCONFIG_SONAME "libconfig.so.9"
#endif

/* clang-format off */
#define LIBCONFIG_CALLS(X) \
    X(config_init) X(config_destroy) X(config_read_string) X(config_setting_get_elem) \
    X(config_setting_get_int64) X(config_setting_get_bool) X(config_setting_get_string)
/* clang-format on */

static struct {
    LIBCONFIG_CALLS(LIBRARY_POINTER)
} libconfig;

/* NULL past the last. */
static const config_setting_t *child(const config_setting_t *parent, unsigned index, struct report *report)
{
    const config_setting_t *found = libconfig.config_setting_get_elem(parent, index);

    if (found)
        report->line = config_setting_source_line(found);
    return found;
}

/* Returns the length as snprintf does, or -1 for a type that no field has. */
static int print_scalar(const config_setting_t *value, char *out, size_t size)
{
    switch (config_setting_type(value)) {
    case CONFIG_TYPE_INT:
    case CONFIG_TYPE_INT64:
        return snprintf(out, size, "%lld", libconfig.config_setting_get_int64(value));
    case CONFIG_TYPE_BOOL:
        return snprintf(out, size, "%s", libconfig.config_setting_get_bool(value) ? "true" : "false");
    case CONFIG_TYPE_STRING:
        return snprintf(out, size, "%s", libconfig.config_setting_get_string(value) ?: "");
    default:
        return -1;
    }
}

static bool has_items(const config_setting_t *value)
{
    return config_setting_is_array(value) || config_setting_is_list(value);
}

/* Spells a value as its variable would. */
static bool to_text(const struct field *field, const config_setting_t *value, char text[PATH_MAX],
                    struct report *report)
{
    bool is_list = has_items(value);
    const config_setting_t *item = is_list ? libconfig.config_setting_get_elem(value, 0) : value;
    size_t length = 0;

    if (!item)
        return report_error(report, "%s is empty", field->name);
    for (unsigned next = 1; item; next++) {
        int added = print_scalar(item, text + length, PATH_MAX - length);
        if (added < 0)
            return report_error(report, "%s cannot be a fraction or a group", field->name);
        length += (size_t)added;
        if (length >= PATH_MAX - 1)
            return report_error(report, "%s is longer than the limit of %d bytes", field->name, PATH_MAX - 2);
        item = is_list ? libconfig.config_setting_get_elem(value, next) : NULL;
        if (item && field->parse != parse_preference)
            return report_error(report, "%s takes one value, not a list", field->name);
        if (item)
            text[length++] = ',';
    }
    return true;
}

/* libconfig refuses a name that is repeated exactly; we ignore case. */
static bool is_repeated(const config_setting_t *group, unsigned index, struct report *report)
{
    const char *name = config_setting_name(libconfig.config_setting_get_elem(group, index));

    for (unsigned i = 0; i < index; i++)
        if (text_same(name, config_setting_name(libconfig.config_setting_get_elem(group, i))))
            return !report_error(report, "%.60s is set twice", name);
    return false;
}

static void report_unknown(const struct field *table, const char *name, struct report *report)
{
    const char *names[16] = {0};
    char known[256];

    for (size_t i = 0; table[i].name && i + 1 < COUNT_OF(names); i++)
        names[i] = table[i].name;
    report_error(report, "unknown field \"%.60s\"; use %s", name, words_join(names, known, sizeof known));
}

static void read_field(const struct field *field, const config_setting_t *value, void *owner, struct report *report)
{
    const config_setting_t *item =
        field->is_list && has_items(value) ? libconfig.config_setting_get_elem(value, 0) : NULL;
    char text[PATH_MAX];

    if (!item && to_text(field, value, text, report))
        field_set(field, owner, text, report);
    for (unsigned next = 1; item && to_text(field, item, text, report) && field_set(field, owner, text, report); next++)
        item = libconfig.config_setting_get_elem(value, next);
}

static void read_group(const config_setting_t *group, const struct field *table, void *owner, struct report *report)
{
    const config_setting_t *member;

    for (unsigned i = 0; (member = child(group, i, report)); i++) {
        const struct field *field = field_find(table, config_setting_name(member));
        if (!field)
            report_unknown(table, config_setting_name(member), report);
        else if (!is_repeated(group, i, report))
            read_field(field, member, owner, report);
    }
}

/* Returns false if the list can hold no more. */
typedef bool entry_reader(struct ruleset *ruleset, const config_setting_t *group, struct report *report);

static bool read_rule(struct ruleset *ruleset, const config_setting_t *group, struct report *report)
{
    struct rule rule = rule_for_everything;
    unsigned errors_before = report->errors;

    rule.line = report->line;
    read_group(group, rule_fields, &rule, report);
    report->line = rule.line;
    if (rule.use == USE_UNSET && report->errors == errors_before)
        report_error(report, "the rule lacks use = \"tcp\", \"both\" or \"sdp\"");
    return ruleset_add(ruleset, &rule, report);
}

static bool read_device(struct ruleset *ruleset, const config_setting_t *group, struct report *report)
{
    if (ruleset->settings.device_count == RULESET_MAX_DEVICES)
        return report_error(report, "more than the limit of %d devices", RULESET_MAX_DEVICES);
    struct device_tuning *device = &ruleset->devices[ruleset->settings.device_count++];
    *device = device_untuned;
    read_group(group, device_fields, device, report);
    return true;
}

static void read_list(struct ruleset *ruleset, const config_setting_t *list, entry_reader *read_entry,
                      struct report *report)
{
    const config_setting_t *entry;
    bool well_formed = config_setting_is_list(list);

    for (unsigned i = 0; well_formed && (entry = child(list, i, report)); i++) {
        well_formed = config_setting_is_group(entry);
        if (well_formed && !read_entry(ruleset, entry, report))
            return;
    }
    if (!well_formed)
        report_error(report, "%s must be a list of groups: ( { ... }, { ... } )", config_setting_name(list));
}

static void read_top_level(struct ruleset *ruleset, const config_setting_t *root, struct report *report)
{
    const config_setting_t *member;
    char text[PATH_MAX];

    for (unsigned i = 0; (member = child(root, i, report)); i++) {
        const char *name = config_setting_name(member);
        const struct field *setting = field_find(setting_fields, name);

        if (is_repeated(root, i, report))
            continue;
        if (text_same(name, "rules"))
            read_list(ruleset, member, read_rule, report);
        else if (text_same(name, "devices"))
            read_list(ruleset, member, read_device, report);
        else if (!setting && field_find(rule_fields, name))
            report_error(report, "%s belongs in a rule: rules = ( { %s = ...; } );", name, name);
        else if (!setting)
            report_error(report, "unknown setting \"%.60s\"; `sdp --help` lists them", name);
        else if (to_text(setting, member, text, report))
            ruleset_set(ruleset, setting, text, report);
    }
}

static bool follows_equals_sign(const char *file, const char *at)
{
    while (at > file && strchr(" \n", at[-1]))
        at--;
    return at > file && at[-1] == '=';
}

/* A value that begins like a number but is none, as 1M and 10.1.0.0/16 do. Returns its length, or 0. */
static int unquoted_length(const char *value)
{
    uint64_t number;
    const char *rest = read_number(value, &number);
    size_t length = strcspn(value, ";,)]}#=\"\n");

    if (!rest || strchr("=\"", value[length]) || strchr("L", *rest) || text_starts(rest + strspn(rest, " "), "//") ||
        text_starts(rest + strspn(rest, " "), "/*"))
        return 0;
    while (value[length - 1] == ' ')
        length--;
    return rest < value + length ? (int)length : 0;
}

static bool report_unquoted(const char *line, unsigned number, struct report *report)
{
    bool in_string = false;

    for (const char *at = line; *at != '\n' && (in_string || (*at != '#' && !text_starts(at, "//"))); at++) {
        in_string ^= *at == '"';
        const char *value = at + 1 + strspn(at + 1, " ");
        int length = !in_string && strchr("=[(,", *at) ? unquoted_length(value) : 0;
        if (length) {
            report->line = number;
            return !report_error(report, "only a plain number can stand without quotes: write \"%.*s\"",
                                 length < 60 ? length : 60, value);
        }
    }
    return false;
}

static void report_syntax(const config_t *config, const char *text, struct report *report)
{
    const char *cause = config_error_text(config) ?: "syntax error", *hint = "", *file = text, *before = NULL;
    unsigned line = 1, before_line = 0;

    report->line = (unsigned)config_error_line(config);
    for (; line < report->line && strchr(text, '\n')[1]; line++) {
        if (!strchr("#/\n", text[strspn(text, " ")])) {
            before = text;
            before_line = line;
        }
        text = strchr(text, '\n') + 1;
    }
    /* Without a semicolon after the value, libconfig stumbles only at the next line. */
    if ((before && report_unquoted(before, before_line, report)) || report_unquoted(text, line, report))
        return;
    text += strspn(text, " ");
    int length = (int)strcspn(text, "\n");
    if (follows_equals_sign(file, text))
        hint = "; the = before this line may lack its value";
    else if (strcmp(cause, "syntax error") == 0)
        hint = is_old_grammar(text) && *text != ')' && *text != '}'
                   ? "; an old-style line cannot stand in a new-style file"
                   : "; write name = value; with words in double quotes, lists in [ ], and commas between rules in ( )";
    report_error(report, "%s at `%.*s`%s", cause, length < 100 ? length : 100, text, hint);
}

const char *libconfig_load(void)
{
    static bool was_tried;
    static char cause[256];

    if (!was_tried) {
        const char *failure =
            library_open(LIBCONFIG_SONAME, LIBRARY_OWN_LIBC, LIBCONFIG_CALLS(LIBRARY_NAME), &libconfig);
#ifdef LIBCONFIG_OTHER_SONAME
        if (failure)
            failure = library_open(LIBCONFIG_OTHER_SONAME, LIBRARY_OWN_LIBC, LIBCONFIG_CALLS(LIBRARY_NAME), &libconfig);
#endif
        snprintf(cause, sizeof cause, "%s", failure ?: "");
        was_tried = true;
    }
    return *cause ? cause : NULL;
}

/* `written` is the text as it was before the screen. */
static void parse_screened(struct ruleset *ruleset, const char *text, const char *written, struct report *report)
{
    const char *failure = libconfig_load();
    config_t config;

    if (failure) {
        report_error(report, "reading this file needs libconfig: %s", failure);
        return;
    }
    libconfig.config_init(&config);
    if (libconfig.config_read_string(&config, text))
        read_top_level(ruleset, config_root_setting(&config), report);
    else
        report_syntax(&config, written, report);
    libconfig.config_destroy(&config);
}

void parse_new_grammar(struct ruleset *ruleset, char *text, struct report *report)
{
    char *written = strdup(text);

    if (!written)
        report_error(report, "out of memory");
    else if (screen_for_libconfig(text, report))
        parse_screened(ruleset, text, written, report);
    free(written);
}
