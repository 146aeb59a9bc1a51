/* usage: families PORT CASE */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/families/families.h"

enum { STREAM_WORDS = 2000000, PATIENCE_SECONDS = 30 };

static uint16_t port;
static uint32_t sent[STREAM_WORDS], received[STREAM_WORDS];

void require(bool holds, const char *file, int line, const char *text)
{
    if (holds)
        return;
    fprintf(stderr, "%s:%d: expected %s (errno: %m)\n", file, line, text);
    _exit(1);
}

union address loopback(int family)
{
    if (family == AF_INET)
        return (union address){.v4 = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}}};
    return (union address){.v6 = {AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT, 0}};
}

int option_of(int fd, int level, int name)
{
    int value;
    REQUIRE(!getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}));
    return value;
}

static void *send_stream(void *fd)
{
    REQUIRE(send(*(int *)fd, sent, sizeof sent, 0) == sizeof sent);
    return NULL;
}

void copy_stream(int from, int to)
{
    pthread_t sender;
    for (uint32_t i = 0; i < STREAM_WORDS; i++)
        sent[i] = i;
    REQUIRE(!pthread_create(&sender, NULL, send_stream, &from));
    REQUIRE(recv(to, received, sizeof received, MSG_WAITALL) == sizeof received);
    pthread_join(sender, NULL);
    REQUIRE(!memcmp(sent, received, sizeof sent));
}

static bool run_from(const struct family_case *cases, const char *name)
{
    while (cases->name && strcmp(cases->name, name) != 0)
        cases++;
    if (cases->name)
        cases->run();
    return cases->name;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    port = (uint16_t)strtoul(argv[1], NULL, 10);
    alarm(PATIENCE_SECONDS);
    return run_from(asking_cases, argv[2]) || run_from(rewriting_cases, argv[2]) ? 0 : 2;
}
