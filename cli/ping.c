/* Settings are read once a process, so each path and manager is tried by a process of its own. */
#include "cli/ping.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/job.h"
#include "cli/message.h"
#include "cli/run/run.h"
#include "conf/conf.h"

#define LISTENER_LABEL "listener"

static struct addrinfo *resolve(const char *endpoint)
{
    const char *colon = strrchr(endpoint, ':');
    struct addrinfo *addresses;

    if (!colon || colon == endpoint)
        usage_error("expected ADDRESS:PORT, not \"%s\"", endpoint);
    int brackets = *endpoint == '[' && colon[-1] == ']';
    char *host = format_text("%.*s", (int)(colon - endpoint) - 2 * brackets, endpoint + brackets);
    char *port = format_text("%d", number_argument(colon + 1, "a port", 0, UINT16_MAX));
    int error = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (error)
        exit(complain("%s: %s", host, gai_strerror(error)));
    free(host);
    free(port);
    return addresses;
}

/* With NULL for the transports it runs without the library. */
static _Noreturn void become(const char *label, const char *endpoint, const char *transports, const char *managers)
{
    char library[PATH_MAX];

    if (transports) {
        if (!find_library(library))
            exit(TRIAL_FAILED);
        setenv("LD_PRELOAD", job_preload(getenv("LD_PRELOAD"), library), true);
        setenv("LIBSDP_TRANSPORTS", transports, true);
        setenv("LIBSDP_CM", managers, true);
    }
    setenv("LIBSDP_MOVE_AFTER", transports ? "1" : "2000000000", true);
    execl("/proc/self/exe", "sdp", "ping", "--as", label, "--", endpoint, NULL);
    exit(complain("cannot start again: %s", strerror(errno)));
}

static enum trial_outcome run_trial(const char *endpoint, const char *transport, const char *manager)
{
    int status = 0;
    pid_t child = fork();

    if (!child)
        become(manager ? format_text("%s/%s", transport, manager) : transport ?: "tcp", endpoint, transport,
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
    struct addrinfo *addresses = resolve(endpoint);
    if (label)
        return strcmp(label, LISTENER_LABEL) ? (int)ping_try(addresses, label) : ping_listen(addresses);
    if (host_has_rdma_device())
        job_ensure_key(conf_settings());
    if (listens)
        become(LISTENER_LABEL, endpoint, "shm,verbs", "cma,scm,ucm");
    return run_trials(endpoint);
}
