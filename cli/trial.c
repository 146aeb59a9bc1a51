#include "cli/trial.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/job.h"
#include "cli/message.h"
#include "cli/run/run.h"
#include "cli/stat/stat.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/reason.h"

#define NEVER_BUSY "2000000000"
#define MOVE_TIME (6 * SECOND)

struct addrinfo *trial_resolve(const char *endpoint)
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

void trial_become(const char *command, const char *label, const char *endpoint, const char *transports,
                  const char *managers)
{
    char library[PATH_MAX];

    if (transports) {
        if (!find_library(library))
            exit(TRIAL_FAILED);
        setenv("LD_PRELOAD", job_preload(getenv("LD_PRELOAD"), library), true);
        setenv("LIBSDP_TRANSPORTS", transports, true);
        setenv("LIBSDP_CM", managers, true);
    }
    setenv("LIBSDP_MOVE_AFTER", transports ? "1" : NEVER_BUSY, true);
    execl("/proc/self/exe", "sdp", command, "--as", label, "--", endpoint, NULL);
    exit(complain("cannot start again: %s", strerror(errno)));
}

bool trial_is_on_tcp(void)
{
    return !strcmp(getenv("LIBSDP_MOVE_AFTER") ?: "", NEVER_BUSY);
}

int trial_listen(const struct addrinfo *addresses, void (*serve)(int fd))
{
    union address own;
    int listener = socket(addresses->ai_family, SOCK_STREAM, 0);

    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, addresses->ai_addr, addresses->ai_addrlen) || listen(listener, SOMAXCONN) ||
        !address_of_socket(&own, listener))
        return complain("cannot listen: %m");
    printf("listening on %s\n", address_text(&own).text);
    fflush(stdout);
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0;)
        serve(fd);
    return complain("cannot accept: %m");
}

int trial_connect(const struct addrinfo *addresses, const char *command, void (*prepare)(int fd))
{
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        int fd = socket(address->ai_family, SOCK_STREAM, 0);
        prepare(fd);
        if (!connect(fd, address->ai_addr, address->ai_addrlen))
            return fd;
        if (!address->ai_next)
            complain("cannot connect: %m; start `sdp %s --listen` there, and let the port through", command);
        close(fd);
    }
    return -1;
}

bool send_all(int fd, const void *bytes, size_t size)
{
    return !size || send(fd, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

bool receive_all(int fd, void *bytes, size_t size)
{
    return !size || recv(fd, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

/* Where the rules say TCP it has no thread to ask, so we read them. */
struct status_connection trial_look_at(int fd, enum role role)
{
    struct status_connection seen = {0};
    struct process self = inspect_process(getpid());

    address_of_socket(&seen.local, fd);
    address_of_peer(&seen.peer, fd);
    struct question question = {role, role == ROLE_SERVER ? &seen.local.any : &seen.peer.any, &seen.peer.any};
    enum reason reason = conf_decide(&question).use == USE_TCP ? REASON_RULE : REASON_NOT_BUSY;
    snprintf(seen.reason, sizeof seen.reason, "%s", reason_code(conf_is_broken() ? REASON_BAD_RULES : reason));
    for_each_connection (c, &self)
        if (address_port(&c->peer) == address_port(&seen.peer) && address_same_host(&c->peer, &seen.peer))
            seen = *c;
    free(self.connections);
    return seen;
}

static bool is_reason(const char *code, enum reason reason)
{
    return !strcmp(code, reason_code(reason));
}

static bool is_undecided(const char *code)
{
    return !*code || is_reason(code, REASON_NOT_BUSY) || is_reason(code, REASON_RENDEZVOUS);
}

struct status_connection trial_await_move(int fd, void (*exchange)(int fd))
{
    struct status_connection seen;
    uint64_t deadline = clock_now() + MOVE_TIME;

    do {
        exchange(fd);
        seen = trial_look_at(fd, ROLE_CLIENT);
    } while (!trial_has_moved(&seen) && is_undecided(seen.reason) && clock_now() < deadline);
    return seen;
}

/* An end that has found no peer knows less than the other. */
bool trial_prefers_theirs(const char *ours, const char *theirs)
{
    return (is_reason(ours, REASON_NO_PEER) || is_reason(ours, REASON_DECLINED)) && !is_undecided(theirs) &&
           !is_reason(theirs, REASON_NO_PEER);
}
