#include <stdlib.h>

#include "cli/cli.h"
#include "cli/message.h"
#include "cli/print.h"

static void print_converted(const struct ruleset *ruleset)
{
    if (ruleset->settings.transports.items[0] == TRANSPORT_KERNEL_SDP)
        print_setting(field_find(setting_fields, "transports"), &ruleset->settings);
    for (const struct field *setting = setting_fields; setting->name; setting++)
        if (ruleset_was_given(ruleset, setting->name))
            print_setting(setting, &ruleset->settings);
    print_rules(ruleset);
}

int convert_command(int argc, char **argv)
{
    const char *file = *operands(argc, argv, 1, 1);
    struct report report = {.print = print_finding};
    struct ruleset ruleset;

    ruleset_init(&ruleset, &report);
    ruleset_read_file(&ruleset, file, true, &report);
    if (!report.errors && !ruleset.old_style)
        report_error(&report, "the file is in the new format already");
    if (!report.errors) {
        warn_of_surprises(&ruleset, &report);
        print_converted(&ruleset);
    }
    ruleset_free(&ruleset);
    return report.errors ? EXIT_FAILURE : EXIT_SUCCESS;
}
