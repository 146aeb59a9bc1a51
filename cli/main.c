#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/message.h"
#include "cli/run/run.h"
#include "common/input/text.h"

static const struct command {
    const char *name;
    subcommand *main;
    const char *synopsis, *summary;
} commands[] = {
    {"run", run_command, "[--config FILE] [--summary] [--scope launch|mpi|all] [--SETTING VALUE]... -- COMMAND...",
     "Run a command or an MPI job under the library."},
    {"stat", stat_command, "[--json | --prometheus [--by-program FILE]] [--watch[=SECONDS]] [PID... | --all]",
     "Show the processes that have the library, and each connection's path or reason."},
    {"top", top_command, "[--interval SECONDS] [--count N] [PID... | --all]",
     "Show the rates of processes and connections, the busiest first."},
    {"off", off_command, "[--connection ADDRESS:PORT] {PID... | --all}",
     "Return the connections of processes and their descendants to TCP, and keep them there."},
    {"on", on_command, "[--connection ADDRESS:PORT] {PID... | --all}", "Undo sdp off."},
    {"reload", reload_command, "{PID... | --all}",
     "Give processes and their descendants the rules that their files hold now."},
    {"doctor", doctor_command, "[--pid PID]", "Find what keeps this host, or one process, on TCP, and say what to do."},
    {"ping", ping_command, "[--listen] ADDRESS:PORT",
     "Try each path and connection manager against a listening sdp ping."},
    {"selftest", selftest_command, "[--listen | --report FILE] ADDRESS:PORT",
     "Check and measure two hosts' adapters against a listening sdp selftest, and write a report to send in."},
    {"check", check_command, "[FILE]", "Find the errors in a rules file, or in the rules and variables in force."},
    {"explain", explain_command,
     "[--config FILE] [--peer ADDRESS] [--host NAME] [--user USER] "
     "{client|server PROGRAM ADDRESS:PORT | --pid PID [client|server ADDRESS:PORT]}",
     "Say what the rules decide for a connection, or for those of a process, and which rule does."},
    {"convert", convert_command, "OLD", "Print an old-style rules file in the new format."},
    {"keygen", keygen_command, "[FILE]", "Create a key, unless there is one."},
    {"settings", settings_command, "[--names | --roff]", "Print the settings in force, their names, or their manual."},
};

static const struct command *current;

static void print_help(void)
{
    puts("Usage: sdp COMMAND [ARGUMENTS]\n       sdp --help | --version\n\n"
         "libsdp moves TCP connections onto RDMA or shared memory.\n\nCommands:");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  sdp %s %s\n      %s\n", commands[i].name, commands[i].synopsis, commands[i].summary);
    print_settings_help();
}

void usage_error(const char *format, ...)
{
    char cause[REPORT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    complain("%s", cause);
    if (current)
        fprintf(stderr, "Usage: sdp %s %s\n", current->name, current->synopsis);
    else
        fputs("`sdp --help` lists the commands.\n", stderr);
    exit(EXIT_USAGE);
}

int next_option(int argc, char **argv, const struct option *options)
{
    const char *word = argv[optind];
    int option = getopt_long(argc, argv, "+:h", options, NULL);
    bool took_next_word = option != -1 && optarg && optarg == argv[optind - 1];

    if (option == '?')
        usage_error("unknown or ambiguous option %s", word);
    /* getopt would take the next option, or the -- that ends them, for a forgotten value. */
    if (option == ':' || (took_next_word && text_starts(optarg, "--")))
        usage_error("%s needs a value", word);
    if (option == 'h') {
        printf("Usage: sdp %s %s\n%s\n", current->name, current->synopsis, current->summary);
        if (current->main == run_command)
            print_settings_help();
        exit(EXIT_SUCCESS);
    }
    return option;
}

char **operands(int argc, char **argv, int least, int most)
{
    next_option(argc, argv, (const struct option[]){END_OF_OPTIONS});
    if (argc - optind < least || argc - optind > most)
        usage_error("too %s arguments", argc - optind < least ? "few" : "many");
    return argv + optind;
}

int number_argument(const char *text, const char *what, int least, int most)
{
    uint64_t number = 0;
    const char *end = read_number(text, &number);

    if (!end || *end || number < (uint64_t)least || number > (uint64_t)most)
        usage_error("\"%s\" is not %s", text, what);
    return (int)number;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 1)
        usage_error("a command is missing");
    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0 || strcmp(argv[0], "help") == 0) {
        print_help();
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[0], "--version") == 0) {
        puts("sdp " SDP_VERSION);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(argv[0], commands[i].name) == 0) {
            current = &commands[i];
            return current->main(argc, argv);
        }
    }
    if (is_call_from_hydra(argv))
        return launch_for_hydra(argv);
    usage_error("unknown command \"%s\"", argv[0]);
}

int main(int argc, char **argv)
{
    int status = dispatch(argc - 1, argv + 1);

    if (fflush(stdout) != 0 || ferror(stdout))
        return complain("cannot write the output: %s", strerror(errno));
    return status;
}
