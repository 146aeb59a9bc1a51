/* Runs each check on each path, and writes the report. Only what a check prints goes there, never the library's log. */
#include "cli/selftest/selftest.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/job.h"
#include "cli/message.h"

#define DEFAULT_REPORT "sdp-selftest.txt"
#define DESCRIBER_LABEL "describer"

struct run {
    const char *endpoint;
    FILE *report;
    unsigned failures;
};

struct result {
    enum trial_outcome outcome;
    char text[DESCRIPTION_SIZE + 1];
};

/* Each line gets the two columns in front. The text may be the listener's, so only plain ASCII passes. */
static void write_lines(const struct run *run, const char *first, const char *second, char *text)
{
    for (char *at = text; *at; at++)
        if (*at != '\n' && (*at < ' ' || *at > '~'))
            *at = '?';
    for (char *line, *rest = text; (line = strtok_r(rest, "\n", &rest));) {
        char *whole = format_text("%-10s %-*s%s\n", first, *second ? 24 : 0, second, line);
        fputs(whole, stdout);
        fputs(whole, run->report);
        free(whole);
    }
    fflush(NULL);
}

static struct result run_trial(const struct run *run, const char *label, const char *transport, const char *manager)
{
    struct result result = {TRIAL_FAILED, ""};
    int ends[2], status = 0;
    pid_t child = pipe(ends) ? -1 : fork();

    if (child < 0)
        exit(complain("cannot start a check: %m"));
    if (!child) {
        dup2(ends[1], STDOUT_FILENO);
        trial_become("selftest", label, run->endpoint, transport, manager);
    }
    close(ends[1]);
    size_t length = 0;
    for (ssize_t count; (count = read(ends[0], result.text + length, DESCRIPTION_SIZE - length)) > 0;)
        length += (size_t)count;
    close(ends[0]);
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status))
        snprintf(result.text, sizeof result.text, "FAILED: %s",
                 WTERMSIG(status) == SIGALRM ? "it hung" : strsignal(WTERMSIG(status)));
    else if (!length)
        strcpy(result.text, "FAILED: it did not start");
    else
        result.outcome = WEXITSTATUS(status);
    return result;
}

/* False if nothing moves to that path. */
static bool check_path(struct run *run, unsigned paths, const char *transport, const char *manager)
{
    const char *name = manager ? format_text("%s/%s", transport, manager) : transport ?: "tcp";

    for (const struct check *check = checks; check->name; check++) {
        if (!(check->paths & paths))
            continue;
        setenv("LIBSDP_ZCOPY_THRESHOLD", check->zcopy_threshold, true);
        struct result result = run_trial(run, check->name, transport, manager ?: *manager_names);
        bool is_absent = check == checks && result.outcome == TRIAL_STAYED;
        write_lines(run, name, check->name, result.text);
        run->failures += !is_absent && result.outcome != TRIAL_MOVED;
        if (check == checks && result.outcome != TRIAL_MOVED)
            return false;
    }
    return true;
}

static int run_checks(const char *endpoint, const char *file)
{
    struct run run = {.endpoint = endpoint};
    struct result listener = run_trial(&run, DESCRIBER_LABEL, NULL, NULL);
    char client[DESCRIPTION_SIZE] = "";

    if (listener.outcome != TRIAL_STAYED)
        return complain("the listener did not describe itself, so nothing was checked");
    run.report = fopen(file, "we");
    if (!run.report)
        return complain("cannot write %s: %m", file);
    describe_host(client);
    write_lines(&run, "client", "", client);
    write_lines(&run, "listener", "", listener.text);
    check_path(&run, ON_TCP, NULL, NULL);
    bool is_one_host = check_path(&run, ON_SHM, transport_names[TRANSPORT_SHM], NULL), any_moved = is_one_host;
    for (const char *const *manager = manager_names; *manager && !is_one_host; manager++)
        any_moved |=
            check_path(&run, ON_VERBS | (any_moved ? 0 : ON_FIRST_MANAGER), transport_names[TRANSPORT_VERBS], *manager);
    if (run.failures)
        write_lines(&run, "result", "", format_text("FAILED: %u of the checks", run.failures));
    else
        write_lines(&run, "result", "", format_text("%s", any_moved ? "passed" : "FAILED: nothing moved"));
    if (ferror(run.report) || fclose(run.report))
        return complain("cannot write %s: %m", file);
    complain("the report is in %s; it has no address, host name or key", file);
    return any_moved && !run.failures ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int act_as(const char *label, const struct addrinfo *addresses)
{
    if (!strcmp(label, LISTENER_LABEL))
        return trial_listen(addresses, selftest_serve);
    if (!strcmp(label, DESCRIBER_LABEL))
        return (int)check_describe_listener(addresses);
    for (const struct check *check = checks; check->name; check++)
        if (!strcmp(label, check->name))
            return (int)check_run(check, addresses, trial_is_on_tcp());
    usage_error("there is no check \"%s\"", label);
}

int selftest_command(int argc, char **argv)
{
    static const struct option options[] = {{"listen", no_argument, NULL, 'l'},
                                            {"report", required_argument, NULL, 'r'},
                                            {"as", required_argument, NULL, 'a'},
                                            END_OF_OPTIONS};
    const char *label = NULL, *file = NULL;
    bool listens = false;

    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        listens |= option == 'l';
        label = option == 'a' ? optarg : label;
        file = option == 'r' ? optarg : file;
    }
    if (label && !strcmp(label, READER_LABEL))
        return check_read_standard_input();
    if (argc - optind != 1)
        usage_error("expected one ADDRESS:PORT");
    if (listens && file)
        usage_error("only the client writes a report");
    const char *endpoint = argv[optind];
    struct addrinfo *addresses = trial_resolve(endpoint);
    if (label)
        return act_as(label, addresses);
    if (host_has_rdma_device())
        job_ensure_key(conf_settings());
    if (!listens)
        return run_checks(endpoint, file ?: DEFAULT_REPORT);
    setenv("LIBSDP_ZCOPY_THRESHOLD", "64K", true);
    trial_become("selftest", LISTENER_LABEL, endpoint, "shm,verbs", "cma,scm,ucm");
}
