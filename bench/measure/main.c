#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "bench/measure/measure.h"

struct options options = {.size = SMALL, .count = 1, .threads = 1, .seconds = 1, .address = "tcp:127.0.0.1:7777"};

static const struct {
    const char *name;
    void (*run)(void);
    const char *help;
} commands[] = {
    {"serve", serve, "the other end of the next four"},
    {"ping-pong", ping_pong, "one-way latency of SIZE bytes"},
    {"round-trips", round_trips, "the same, untimed, for its CPU"},
    {"stream", stream, "sends of SIZE bytes, one way"},
    {"connections", connections, "COUNT requests of SIZE bytes on each new connection"},
    {"epoll-serve", epoll_serve, "the other end of the next: waits in epoll, and computes for WORK_US"},
    {"paced", paced, "a request of SIZE bytes every PERIOD_US, by blocking calls"},
    {"eventfd", eventfd_trips, "those two with a bare eventfd each way"},
    {"ring-ping-pong", ring_ping_pong, "a cache line's crossing"},
    {"ring-stream", ring_stream, "SIZE bytes at a time through a bare ring"},
    {"verbs-serve", verbs_serve, "the other end of the next"},
    {"verbs-ping-pong", verbs_ping_pong, "one-way latency of SIZE bytes on a bare queue pair"},
    {"crowd", crowd, "a busy connection beside COUNT idle ones"},
    {"thousands", thousands, "opens COUNT connections with 40 requests of SIZE bytes on each, and polls them"},
    {"crowd-serve", crowd_serve, "the other end of the next three"},
    {"crowd-move", crowd_move, "COUNT connections that open and move at once"},
    {"crowd-move-again", crowd_move_again, "the same, just after as many have closed"},
    {"crowd-bulk", crowd_bulk, "bytes echoed on one of COUNT moved connections"},
    {"bystander", bystander, "accept, epoll_ctl and close on other sockets while COUNT connections move"},
    {"idle-memory", idle_memory, "COUNT connections that carry SIZE bytes and fall idle"},
    {"requests", requests, "COUNT connections in each thread send REQUEST and await REPLY"},
    {"redis-fork", redis_fork, "BGSAVE with COUNT clients"},
    {"calls", calls, "COUNT small calls of each kind, for callgrind"},
    {"remote-calls", remote_calls, "the same for send and recv, with `serve` at the other end"},
    {"start", start_process, "starts `true` with LIBRARY preloaded"},
    {"cpu-time", cpu_time, "how long the cores of BENCH_CPUS have been busy"},
};
enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

void check(bool succeeded, const char *what)
{
    if (succeeded)
        return;
    fprintf(stderr, "measure: %s failed (last error: %s)\n", what, strerror(errno));
    exit(1);
}

void *allocate(size_t size)
{
    void *memory;
    check(!posix_memalign(&memory, 4 * KIB, size), "allocating");
    return memset(memory, 0, size);
}

void print_result(const char *name, double value)
{
    printf("%s %.6f\n", name, value);
}

void announce_listening(void)
{
    puts("listening");
    fflush(stdout);
}

int fork_server(void)
{
    pid_t child = fork();
    check(child >= 0, "fork");
    if (!child) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET((size_t)options.server_cpu, &cpus);
        check(!sched_setaffinity(0, sizeof cpus, &cpus) && !prctl(PR_SET_PDEATHSIG, SIGKILL), "pinning the server");
    }
    return child;
}

static int usage(void)
{
    fputs("usage: measure COMMAND [-a {tcp|polled|smc}:IPV4:PORT|unix:PATH] [-s SIZE] [-n COUNT] [-j THREADS]\n"
          "       [-t SECONDS] [-i IDLE_SECONDS] [-c SERVER_CPU] [-q REQUEST] [-r REPLY] [-l LIBRARY]\n"
          "       [-p PERIOD_US] [-w WORK_US] [-P SERVER_PID] [-m]\n"
          "-m warms up until the connections have left TCP; `polled` is TCP with a reader that never sleeps\n",
          stderr);
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        fprintf(stderr, "  %-15s %s\n", commands[i].name, commands[i].help);
    return 2;
}

static double number(void)
{
    char *end;
    double value = strtod(optarg, &end);
    if (end == optarg || *end || !(value >= 0 && value < 1e12))
        exit(usage());
    return value;
}

static bool take_option(int letter)
{
    switch (letter) {
        /* clang-format off */
    case 'a': options.address = optarg; break;
    case 'q': options.request = optarg; break;
    case 'r': options.reply = optarg; break;
    case 'l': options.library = optarg; break;
    case 's': options.size = (size_t)number(); break;
    case 'n': options.count = (size_t)number(); break;
    case 'j': options.threads = (size_t)number(); break;
    case 't': options.seconds = number(); break;
    case 'i': options.idle_seconds = number(); break;
    case 'p': options.period_us = number(); break;
    case 'w': options.work_us = number(); break;
    case 'P': options.server_pid = (int)number(); break;
    case 'c': options.server_cpu = (int)number(); break;
    case 'm': options.await_move = true; break;
    default: return false;
        /* clang-format on */
    }
    return options.size && options.threads;
}

int main(int argc, char **argv)
{
    for (int letter; (letter = getopt(argc, argv, "a:q:r:l:s:n:j:t:i:p:w:P:c:m")) != -1;)
        if (!take_option(letter))
            return usage();
    for (size_t i = 0; i < COMMAND_COUNT && optind == argc - 1; i++) {
        if (!strcmp(argv[optind], commands[i].name)) {
            commands[i].run();
            return 0;
        }
    }
    return usage();
}
