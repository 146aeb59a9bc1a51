/* What the subcommands of `sdp` share. Each has a file or a folder of its own, and a row in main.c. */
#ifndef SDP_CLI_CLI_H
#define SDP_CLI_CLI_H

#include <getopt.h>
#include <stdio.h>

#include "conf/ruleset.h"

enum { EXIT_USAGE = 2 };

/* argv[0] is the subcommand's name. Returns the exit status. */
typedef int subcommand(int argc, char **argv);

subcommand run_command, check_command, explain_command, convert_command, keygen_command, settings_command;
subcommand stat_command, top_command, off_command, on_command, reload_command, doctor_command, ping_command,
    selftest_command;

/* getopt_long that stops at the first operand. It answers --help and bad options itself, and exits. */
int next_option(int argc, char **argv, const struct option *options);

#define END_OF_OPTIONS                \
    {"help", no_argument, NULL, 'h'}, \
    {                                 \
        0                             \
    }

/* For a subcommand without options: exits unless it has this many operands, and returns the first. */
char **operands(int argc, char **argv, int least, int most);

/* Exits unless the text is a number in that range. */
int number_argument(const char *text, const char *what, int least, int most);

#define pid_argument(text) number_argument(text, "a process id", 1, INT32_MAX)

/* Prints the cause and the subcommand's synopsis, and exits. */
_Noreturn void usage_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

void print_settings_help(void);
void warn_of_surprises(const struct ruleset *ruleset, struct report *report);

/* Makes --config win over the variables. Like any setenv, it must come before the first call into conf/. */
void choose_rules_file(const char *path);

#endif
