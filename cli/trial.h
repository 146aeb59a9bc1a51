/* What `sdp ping` and `sdp selftest` share. Their two ends are ordinary TCP programs under the library. Settings are
 * read once a process, so each trial is a process of its own: `sdp COMMAND --as LABEL -- ENDPOINT`. */
#ifndef SDP_CLI_TRIAL_H
#define SDP_CLI_TRIAL_H

#include <netdb.h>
#include <stdbool.h>

#include "conf/conf.h"
#include "sdp_core/connection/status_format.h"

#define LISTENER_LABEL "listener"

/* A trial's exit status. */
enum trial_outcome { TRIAL_MOVED, TRIAL_FAILED, TRIAL_STAYED = 3 };

/* Exits unless it is ADDRESS:PORT. */
struct addrinfo *trial_resolve(const char *endpoint);

/* With NULL for the transports it runs without the library. */
_Noreturn void trial_become(const char *command, const char *label, const char *endpoint, const char *transports,
                            const char *managers);

/* In the process that it has become. */
bool trial_is_on_tcp(void);

/* Serves one client at a time, until there is an error. `serve` closes the descriptor. */
int trial_listen(const struct addrinfo *addresses, void (*serve)(int fd));

/* Complains if it gives -1. `prepare` sets each socket's options. */
int trial_connect(const struct addrinfo *addresses, const char *command, void (*prepare)(int fd));

bool send_all(int fd, const void *bytes, size_t size);
bool receive_all(int fd, void *bytes, size_t size);

/* The library's own report on the connection. */
struct status_connection trial_look_at(int fd, enum role role);

/* Keeps the connection busy by `exchange`, until it has moved or has a reason not to. */
struct status_connection trial_await_move(int fd, void (*exchange)(int fd));

static inline bool trial_has_moved(const struct status_connection *seen)
{
    return *seen->path && seen->moved.sent && seen->moved.received;
}

/* Whether the listener's reason says more than ours. */
bool trial_prefers_theirs(const char *ours, const char *theirs);

#endif
