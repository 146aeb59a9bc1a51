/* The tables of fields, as help, as a man page, and with the values in force. */
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/message.h"
#include "cli/print.h"

static const char *describe_values(const struct field *field, char *out, size_t size)
{
    char words[128];

    *out = '\0';
    if (field->words)
        snprintf(out, size, " %s %s.", field->parse == parse_preference ? "A list of" : "One of",
                 words_join(field->words, words, sizeof words));
    else if (field->max && field->max < INT32_MAX)
        snprintf(out, size, " From %u to %u%s.", field->min, field->max,
                 field->parse == parse_number_or_auto || field->parse == parse_size_or_auto ? ", or auto" : "");
    return out;
}

void print_settings_help(void)
{
    char values[256];

    puts("\nSettings, with their defaults. Give some_name in the rules file ($LIBSDP_CONFIG_FILE, "
         "else " DEFAULT_RULES_FILE "),\nas the variable LIBSDP_SOME_NAME, or to `sdp run` as --some-name:");
    for (const struct field *setting = setting_fields; setting->name; setting++)
        printf("  %s = %s\n      %s%s\n", setting->name, setting->initial ?: "(not set)", setting->help,
               describe_values(setting, values, sizeof values));
}

static void print_roff(const char *heading, const struct field *table)
{
    char values[256];

    printf(".SH %s\n", heading);
    for (; table->name; table++) {
        printf(".TP\n.B %s\n\\&%s%s\n", table->name, table->help, describe_values(table, values, sizeof values));
        if (table->initial)
            printf("Default: %s.\n", table->initial);
    }
}

static int print_in_force(void)
{
    struct report report = {.print = print_finding};
    struct ruleset ruleset;

    ruleset_load(&ruleset, &report);
    for (const struct field *setting = setting_fields; setting->name && !report.errors; setting++)
        print_setting(setting, &ruleset.settings);
    ruleset_free(&ruleset);
    return report.errors ? EXIT_FAILURE : EXIT_SUCCESS;
}

int settings_command(int argc, char **argv)
{
    static const struct option options[] = {
        {"names", no_argument, NULL, 'n'}, {"roff", no_argument, NULL, 'r'}, END_OF_OPTIONS};
    int option = next_option(argc, argv, options);

    if (optind < argc)
        usage_error("too many arguments");
    if (option == 'n') {
        for (const struct field *setting = setting_fields; setting->name; setting++)
            puts(setting->name);
    } else if (option == 'r') {
        print_roff("SETTINGS", setting_fields);
        print_roff("FIELDS OF A RULE", rule_fields);
        print_roff("FIELDS OF A DEVICE", device_fields);
    } else {
        return print_in_force();
    }
    return EXIT_SUCCESS;
}
