#include "cli/ping.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/job.h"
#include "cli/message.h"
#include "conf/conf.h"

static enum trial_outcome run_trial(const char *endpoint, const char *transport, const char *manager)
{
    int status = 0;
    pid_t child = fork();

    if (!child)
        trial_become("ping", manager ? format_text("%s/%s", transport, manager) : transport ?: "tcp", endpoint, transport,
               manager ?: *manager_names);
    if (child < 0 || waitpid(child, &status, 0) < 0 || !WIFEXITED(status))
        exit(complain("a trial did not run to its end"));
    return WEXITSTATUS(status);
}

static int run_trials(const char *endpoint)
{
    if (run_trial(endpoint, NULL, NULL) == TRIAL_FAILED)
        return EXIT_FAILURE;
    bool any_moved = run_trial(endpoint, transport_names[TRANSPORT_SHM], NULL) == TRIAL_MOVED;
    if (any_moved) /* so the listener is on this host, where RDMA is never used */
        return EXIT_SUCCESS;
    for (const char *const *manager = manager_names; *manager; manager++)
        any_moved |= run_trial(endpoint, transport_names[TRANSPORT_VERBS], *manager) == TRIAL_MOVED;
    return any_moved ? EXIT_SUCCESS : EXIT_FAILURE;
}

int ping_command(int argc, char **argv)
{
    static const struct option options[] = {
        {"listen", no_argument, NULL, 'l'}, {"as", required_argument, NULL, 'a'}, END_OF_OPTIONS};
    const char *label = NULL;
    bool listens = false;

    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        listens |= option == 'l';
        label = option == 'a' ? optarg : label;
    }
    if (argc - optind != 1)
        usage_error("expected one ADDRESS:PORT");
    const char *endpoint = argv[optind];
    struct addrinfo *addresses = trial_resolve(endpoint);
    if (label)
        return strcmp(label, LISTENER_LABEL) ? (int)ping_try(addresses, label) : trial_listen(addresses, ping_serve);
    if (host_has_rdma_device())
        job_ensure_key(conf_settings());
    if (listens)
        trial_become("ping", LISTENER_LABEL, endpoint, "shm,verbs", "cma,scm,ucm");
    return run_trials(endpoint);
}
