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

#define MEASURE_TIME (250 * MILLISECOND)
#define LOOK_TIME (20 * MILLISECOND)
#define ASK_FOR_REASON UINT32_MAX
enum { MAGIC = 0x73647031, BULK_SIZE = 1 << 20, PATIENCE_SECONDS = 15 };

struct request {
    uint32_t magic, size; /* in network order */
};

static char bulk[BULK_SIZE];

static void prepare(int fd)
{
    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
}

void ping_serve(int fd)
{
    bool going = true;

    prepare(fd);
    for (struct request request; going && receive_all(fd, &request, sizeof request) && ntohl(request.magic) == MAGIC;) {
        uint32_t size = ntohl(request.size);
        if (size == ASK_FOR_REASON) {
            struct status_connection seen = trial_look_at(fd, ROLE_SERVER);
            going = send_all(fd, seen.reason, sizeof seen.reason);
        } else {
            going = size <= BULK_SIZE && receive_all(fd, bulk, size) && send_all(fd, &request, sizeof request);
        }
    }
    close(fd);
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

static void exchange_briefly(int fd)
{
    exchange_for(fd, 0, LOOK_TIME);
}

static void print_reason(int fd, const char *label, const struct status_connection *seen)
{
    struct request request = {htonl(MAGIC), htonl(ASK_FOR_REASON)};
    char theirs[sizeof seen->reason] = "";

    if (send_all(fd, &request, sizeof request))
        receive_all(fd, theirs, sizeof theirs);
    struct word_text code = name_word(theirs, sizeof theirs);
    bool is_theirs = trial_prefers_theirs(seen->reason, code.text);
    if (!is_theirs)
        code = name_word(*seen->reason ? seen->reason : reason_code(REASON_LINK), sizeof seen->reason);
    struct advice advice = advice_for(code.text);
    printf("%-10s no: %s%s: %s\n", label, code.text, is_theirs ? " at the listener" : "", advice.meaning);
    if (strcmp(label, transport_names[TRANSPORT_SHM]) != 0 || strcmp(code.text, reason_code(REASON_NO_PATH)) != 0)
        printf("%-10s remedy: %s\n", "", advice.remedy);
}

enum trial_outcome ping_try(const struct addrinfo *addresses, const char *label)
{
    bool is_baseline = !strcmp(label, "tcp");
    int fd = trial_connect(addresses, "ping", prepare);

    if (fd < 0)
        return TRIAL_FAILED;
    struct status_connection seen =
        is_baseline ? (struct status_connection){0} : trial_await_move(fd, exchange_briefly);
    double round_trip = 0, bulk_time = 0;
    if (is_baseline || trial_has_moved(&seen)) {
        round_trip = exchange_for(fd, 0, MEASURE_TIME);
        bulk_time = exchange_for(fd, BULK_SIZE, MEASURE_TIME);
        seen = trial_look_at(fd, ROLE_CLIENT);
    }
    if (!is_baseline && !trial_has_moved(&seen)) {
        print_reason(fd, label, &seen);
        return TRIAL_STAYED;
    }
    /* A rule's own transports win over the trial's. */
    printf("%-10s %.2f us a round trip, %.0f MB/s%s%s\n",
           strncmp(label, seen.path, strlen(seen.path)) ? seen.path : label, round_trip * 1e6,
           BULK_SIZE / bulk_time / 1e6, *seen.device ? ", on " : "", NAME_WORD(seen.device));
    return trial_has_moved(&seen) ? TRIAL_MOVED : TRIAL_STAYED;
}
