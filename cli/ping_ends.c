/* The client sends a request and as many bytes as it names; the listener reads those, and echoes the request. */
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/ping.h"
#include "cli/remedy.h"
#include "cli/stat/stat.h"
#include "conf/conf.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/reason.h"

#define MOVE_TIME (6 * SECOND)
#define MEASURE_TIME (250 * MILLISECOND)
#define LOOK_TIME (20 * MILLISECOND)
#define ASK_FOR_REASON UINT32_MAX
enum { MAGIC = 0x73647031, BULK_SIZE = 1 << 20, PATIENCE_SECONDS = 15 };

struct request {
    uint32_t magic, size; /* in network order */
};

static char bulk[BULK_SIZE];

static bool send_all(int fd, const void *bytes, size_t size)
{
    return !size || send(fd, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static bool receive_all(int fd, void *bytes, size_t size)
{
    return !size || recv(fd, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

static void prepare(int fd)
{
    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
}

/* The library's own report on the connection. Where the rules say TCP it has no thread to ask, so we read them. */
static struct status_connection look_at(int fd, enum role role)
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

static void serve(int fd)
{
    bool going = true;

    prepare(fd);
    for (struct request request; going && receive_all(fd, &request, sizeof request) && ntohl(request.magic) == MAGIC;) {
        uint32_t size = ntohl(request.size);
        if (size == ASK_FOR_REASON) {
            struct status_connection seen = look_at(fd, ROLE_SERVER);
            going = send_all(fd, seen.reason, sizeof seen.reason);
        } else {
            going = size <= BULK_SIZE && receive_all(fd, bulk, size) && send_all(fd, &request, sizeof request);
        }
    }
    close(fd);
}

int ping_listen(const struct addrinfo *addresses)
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

/* Returns the seconds that one exchange took, on average. */
static double exchange_for(int fd, uint32_t size, uint64_t span)
{
    struct request request = {htonl(MAGIC), htonl(size)}, echo;
    uint64_t start = clock_now(), now = start, count = 0;

    for (; now - start < span; now = clock_now(), count++)
        if (!send_all(fd, &request, sizeof request) || !send_all(fd, bulk, size) ||
            !receive_all(fd, &echo, sizeof echo) || memcmp(&echo, &request, sizeof echo) != 0)
            exit(complain("the connection was lost, or the other end is no `sdp ping --listen`"));
    return (double)(now - start) / (double)count / SECOND;
}

static bool has_moved(const struct status_connection *seen)
{
    return *seen->path && seen->moved.sent && seen->moved.received;
}

static bool is_reason(const char *code, enum reason reason)
{
    return !strcmp(code, reason_code(reason));
}

static bool is_undecided(const char *code)
{
    return !*code || is_reason(code, REASON_NOT_BUSY) || is_reason(code, REASON_RENDEZVOUS);
}

static struct status_connection await_move(int fd)
{
    struct status_connection seen;
    uint64_t deadline = clock_now() + MOVE_TIME;

    do {
        exchange_for(fd, 0, LOOK_TIME);
        seen = look_at(fd, ROLE_CLIENT);
    } while (!has_moved(&seen) && is_undecided(seen.reason) && clock_now() < deadline);
    return seen;
}

/* An end that has found no peer knows less than the other. */
static void print_reason(int fd, const char *label, const struct status_connection *seen)
{
    struct request request = {htonl(MAGIC), htonl(ASK_FOR_REASON)};
    char theirs[sizeof seen->reason] = "";

    if (send_all(fd, &request, sizeof request))
        receive_all(fd, theirs, sizeof theirs);
    struct word_text code = name_word(theirs, sizeof theirs);
    bool is_theirs =
        is_reason(seen->reason, REASON_NO_PEER) && !is_undecided(code.text) && !is_reason(code.text, REASON_NO_PEER);
    if (!is_theirs)
        code = name_word(*seen->reason ? seen->reason : reason_code(REASON_LINK), sizeof seen->reason);
    struct advice advice = advice_for(code.text);
    printf("%-10s no: %s%s: %s\n", label, code.text, is_theirs ? " at the listener" : "", advice.meaning);
    if (strcmp(label, transport_names[TRANSPORT_SHM]) != 0 || !is_reason(code.text, REASON_NO_PATH))
        printf("%-10s remedy: %s\n", "", advice.remedy);
}

static int connect_to_any(const struct addrinfo *address)
{
    for (; address; address = address->ai_next) {
        int fd = socket(address->ai_family, SOCK_STREAM, 0);
        prepare(fd);
        if (!connect(fd, address->ai_addr, address->ai_addrlen))
            return fd;
        if (!address->ai_next)
            complain("cannot connect: %m; start `sdp ping --listen` there, and let the port through");
        close(fd);
    }
    return -1;
}

enum trial_outcome ping_try(const struct addrinfo *addresses, const char *label)
{
    bool is_baseline = !strcmp(label, "tcp");
    int fd = connect_to_any(addresses);

    if (fd < 0)
        return TRIAL_FAILED;
    struct status_connection seen = is_baseline ? (struct status_connection){0} : await_move(fd);
    double round_trip = 0, bulk_time = 0;
    if (is_baseline || has_moved(&seen)) {
        round_trip = exchange_for(fd, 0, MEASURE_TIME);
        bulk_time = exchange_for(fd, BULK_SIZE, MEASURE_TIME);
        seen = look_at(fd, ROLE_CLIENT);
    }
    if (!is_baseline && !has_moved(&seen)) {
        print_reason(fd, label, &seen);
        return TRIAL_STAYED;
    }
    /* A rule's own transports win over the trial's. */
    printf("%-10s %.2f us a round trip, %.0f MB/s%s%s\n",
           strncmp(label, seen.path, strlen(seen.path)) ? seen.path : label, round_trip * 1e6,
           BULK_SIZE / bulk_time / 1e6, *seen.device ? ", on " : "", NAME_WORD(seen.device));
    return has_moved(&seen) ? TRIAL_MOVED : TRIAL_STAYED;
}
