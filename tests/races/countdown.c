/* usage: countdown ROUNDS
 * One thread counts a connection's calls, as a program's does. Another stops and restarts the countdown, as the service
 * thread does at each move and return. A restart that is lost would keep the connection on TCP for good.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "sdp_core/connection/plain.h"

enum { CALLS = 8 };

static struct connection connection;

static void *count_calls(void *unused)
{
    for (;;)
        plain_count(&connection, &connection.stream.out, 1);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    if (argc != 2 || pthread_create(&thread, NULL, count_calls, NULL)) {
        fputs("usage: countdown ROUNDS\n", stderr);
        return EXIT_FAILURE;
    }
    while (!connection.stream.out.tcp_bytes)
        continue;
    for (long round = 0; round < strtol(argv[1], NULL, 10); round++) {
        bool was_undone = connection.policy.countdown > CALLS;
        if (was_undone) {
            fprintf(stderr, "countdown: the restart before round %ld was lost\n", round);
            return EXIT_FAILURE;
        }
        connection.policy.countdown = INT64_MAX;
        connection.policy.countdown = CALLS;
    }
    return EXIT_SUCCESS;
}
