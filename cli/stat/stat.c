#include "cli/stat/stat.h"

#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/message.h"

struct survey take_survey(char **pids, bool every_namespace, int *status)
{
    bool has_ids = *pids;
    struct survey survey = has_ids ? (struct survey){0} : inspect_all(every_namespace);

    for (; *pids; pids++) {
        struct process process = inspect_process(pid_argument(*pids));
        if (process.state < STATE_FORBIDDEN)
            survey_add(&survey, process);
        else if (status)
            *status = complain("%d: %s", process.pid, state_text(process.state));
    }
    survey_add_untracked(&survey);
    if (has_ids)
        survey_ask_local_peers(&survey);
    else
        survey_add_peer_reasons(&survey, &survey);
    return survey;
}

static int show(stat_format *format, char **pids, bool is_all, bool clears_screen)
{
    int status = EXIT_SUCCESS;
    struct survey survey = take_survey(pids, is_all, &status);

    if (clears_screen)
        fputs("\033[H\033[2J", stdout);
    format(&survey);
    survey_free(&survey);
    return status;
}

/* A number after a bare --watch is a process id, but may have been meant as the interval. */
static bool is_no_process_of_ours(const char *word)
{
    if (!word || *word == '-')
        return false;
    struct process process = inspect_process(pid_argument(word));
    free(process.connections);
    return process.state == STATE_GONE || process.state == STATE_UNLOADED;
}

int stat_command(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},        {"prometheus", no_argument, NULL, 'p'},
        {"watch", optional_argument, NULL, 'w'}, {"by-program", required_argument, NULL, 'b'},
        {"all", no_argument, NULL, 'a'},         END_OF_OPTIONS};
    stat_format *format = print_table;
    int interval = 0, status;
    bool is_all = false;

    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        if (option == 'w' && !optarg && is_no_process_of_ours(argv[optind]))
            usage_error("%s is no process that has the library; for an interval, write --watch=%s", argv[optind],
                        argv[optind]);
        if (option == 'w')
            interval = number_argument(optarg ?: "1", "a whole number of seconds", 1, LONGEST_INTERVAL);
        else if (option == 'a')
            is_all = true;
        else if (option == 'b')
            programs_file = optarg;
        else if (format != print_table)
            usage_error("choose one format");
        else
            format = option == 'j' ? print_json : print_prometheus;
    }
    if (is_all && optind < argc)
        usage_error("give either process ids or --all");
    if (programs_file && format != print_prometheus)
        usage_error("--by-program goes with --prometheus");
    if (programs_file)
        format = print_programs;
    bool clears_screen = interval && format == print_table && isatty(STDOUT_FILENO);
    if (format == print_table && optind == argc)
        format = print_folded_table;
    while (!(status = show(format, argv + optind, is_all, clears_screen)) && interval && !fflush(stdout))
        sleep((unsigned)interval);
    return status;
}
