/* `sdp run` prepares the environment and becomes the command, so signals and the exit status need no passing on. */
#include "cli/run/run.h"

#include <ctype.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/job.h"
#include "cli/message.h"
#include "common/input/environment.h"

#ifndef MULTIARCH
#define MULTIARCH ""
#endif

/* The statuses of env(1). */
enum { EXIT_NOT_PREPARED = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };
enum { FIRST_SETTING_OPTION = 256, OPTION_NAME_SIZE = 64 };

void choose_rules_file(const char *path)
{
    if (!path || !*path)
        usage_error("--config needs a file");
    for (size_t i = 0; i < COUNT_OF(simple_variables); i++)
        unsetenv(simple_variables[i]);
    setenv(RULES_FILE_VARIABLE, path, true);
}

/* The command may change its folder, and a daemon on another host starts in the home folder. */
static void anchor(const char *variable)
{
    const char *path = getenv(variable);
    char folder[PATH_MAX];

    if (!path || !*path || *path == '/' || !getcwd(folder, sizeof folder))
        return;
    char *absolute = format_text("%s/%s", folder, path);
    setenv(variable, absolute, true);
    free(absolute);
}

static void anchor_paths(void)
{
    anchor(RULES_FILE_VARIABLE);
    anchor("LIBSDP_KEY_FILE");
    if (destination_is_path(getenv("LIBSDP_LOG_DESTINATION") ?: ""))
        anchor("LIBSDP_LOG_DESTINATION");
}

static void set_setting(const struct field *setting, const char *value)
{
    struct report report = {.source = "run"};
    struct settings scratch = {0};

    if (!field_set(setting, &scratch, value, &report))
        usage_error("%s", report.first_error);
    fields_free(setting_fields, &scratch);

    char *variable = format_text(VARIABLE_PREFIX "%s", setting->name);
    for (char *at = variable; *at; at++)
        *at = (char)toupper(*at);
    setenv(variable, value, true);
    free(variable);
}

/* A switch needs no value, but takes one after a blank as every other setting does: `true` is then not the command. */
static const char *value_of_switch(const struct field *setting, char **argv)
{
    struct report report = {.source = "run"};
    struct settings scratch = {0};

    return argv[optind] && field_set(setting, &scratch, argv[optind], &report) ? argv[optind++] : "true";
}

static void take_setting(const struct field *setting, char **argv)
{
    set_setting(setting, optarg ?: value_of_switch(setting, argv));
}

/* In `--transports shm verbs -- job`, running `verbs` would be a guess. */
static void refuse_stray_words(char **argv)
{
    if (optind == 1 || strcmp(argv[optind - 1], "--") == 0)
        return;
    for (char **word = argv + optind; *word; word++)
        if (strcmp(*word, "--") == 0)
            usage_error("\"%s\" is no option's value; if it is the command, put -- before it", argv[optind]);
}

/* Returns whether a rules file was named. */
static bool read_options(int argc, char **argv, bool *summarize)
{
    static char names[RULESET_MAX_SETTINGS][OPTION_NAME_SIZE];
    static struct option options[RULESET_MAX_SETTINGS + 4] = {
        {"config", required_argument, NULL, 'c'}, {"summary", no_argument, NULL, 's'}, END_OF_OPTIONS};
    struct option *next = options;
    bool named = false;

    while (next->name)
        next++;
    for (int i = 0; setting_fields[i].name; i++) {
        snprintf(names[i], sizeof names[i], "%s", setting_fields[i].name);
        for (char *at = names[i]; (at = strchr(at, '_'));)
            *at = '-';
        int argument = setting_fields[i].parse == parse_boolean ? optional_argument : required_argument;
        *next++ = (struct option){names[i], argument, NULL, FIRST_SETTING_OPTION + i};
    }
    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        named |= option == 'c';
        if (option == 'c')
            choose_rules_file(optarg);
        else if (option == 's')
            *summarize = true;
        else
            take_setting(&setting_fields[option - FIRST_SETTING_OPTION], argv);
    }
    refuse_stray_words(argv);
    return named;
}

bool find_library(char library[PATH_MAX])
{
    static const char *const folders[] = {".", ("../lib/" MULTIARCH), "../lib64", "../lib"};
    char self[PATH_MAX];
    const char *home = realpath("/proc/self/exe", self) ? dirname(self) : NULL;
    bool found = false;

    for (size_t i = 0; home && !found && i < COUNT_OF(folders); i++) {
        char *candidate = format_text("%s/%s/" LIBRARY_SONAME, home, folders[i]);
        found = realpath(candidate, library);
        free(candidate);
    }
    if (!found)
        complain("cannot find " LIBRARY_SONAME " beside this program or in ../lib");
    else if (strpbrk(library, " :"))
        return !complain("LD_PRELOAD cannot hold a path with a blank or a colon; move or install %s", library);
    return found;
}

int run_command(int argc, char **argv)
{
    char library[PATH_MAX];
    bool summarize = false, rules_named = read_options(argc, argv, &summarize);
    char **command = argv + optind;

    if (!*command)
        usage_error("the command to run is missing");
    anchor_paths();
    if (summarize && !create_summary(command))
        return EXIT_NOT_PREPARED;
    if (!find_library(library) || !prepare_key(command, rules_named))
        return EXIT_NOT_PREPARED;

    char *preload = job_preload(getenv("LD_PRELOAD"), library);
    setenv("LD_PRELOAD", preload, true);
    free(preload);
    reach_mpi_daemons(library);
    reach_hydra_proxies(command);
    warn_if_out_of_reach(*command);
    if (summarize && !fork_for_summary())
        return EXIT_NOT_PREPARED;

    execvp(*command, command);
    int cause = errno;
    complain("cannot run %s: %s", *command, strerror(cause));
    return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
