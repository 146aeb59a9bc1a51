/* The measuring program. Each command prints "name value" lines, or ends with a message and status 1. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { KIB = 1024, MIB = 1024 * KIB, SMALL = 8 };

struct options {
    const char *address; /* tcp:, polled: or smc:IPV4:PORT, or unix:PATH */
    const char *request, *reply, *library;
    size_t size, count, threads;
    double seconds, idle_seconds;
    double period_us, work_us; /* from one request to the next, and the server's time for each */
    int server_cpu;            /* for the commands that fork their other end */
    int server_pid;            /* if known, the CPU is that of the two processes, and not of their cores */
    bool await_move;           /* warm up until TCP falls silent */
};
extern struct options options;

typedef void operation(void *context);

/* main.c */
void check(bool succeeded, const char *what);
void *allocate(size_t size);
void print_result(const char *name, double value);
void announce_listening(void);
int fork_server(void); /* as fork; the child is pinned, and dies with its parent */

/* timing.c */
double now(void);
size_t repeat_for(double seconds, operation *run, void *context);
double percentile(float *samples, size_t count, double fraction); /* sorts them */
/* Prints the median and the 99th percentile in nanoseconds, divided by `legs`. Returns how often it ran. */
size_t time_operation(operation *run, void *context, unsigned legs);

/* sockets.c */
int listen_at_address(void);
int accept_client(int listener);
int connect_to_address(void);
void send_all(int fd, const void *bytes, size_t count);
bool receive_all(int fd, void *bytes, size_t count); /* false at an end of file */
void exchange(int fd, void *bytes, size_t count);
int watch_for_input(int epoll, int fd); /* makes the set if `epoll` is -1 */

/* proof.c */
uint64_t tcp_bytes(const int *fds, size_t count);
void warm_up(const int *fds, size_t count, operation *run, void *context);
struct counters {
    uint64_t tcp_bytes, rdma_packets;
    double cpu_seconds;
};
struct counters read_counters(const int *fds, size_t count);
void print_proof(const int *fds, size_t count, struct counters before, size_t payload);

/* stream.c */
int connect_for_echoes(void); /* of SIZE bytes, from `serve` */
void time_ping_pong(const int *fds, size_t count, operation *trip, void *context);

/* The commands. */
void serve(void), ping_pong(void), round_trips(void), stream(void), connections(void);
void ring_ping_pong(void), ring_stream(void);
void verbs_serve(void), verbs_ping_pong(void);
void crowd(void), thousands(void), crowd_serve(void), crowd_move(void), bystander(void), idle_memory(void);
void crowd_move_again(void), crowd_bulk(void);
void epoll_serve(void), paced(void), eventfd_trips(void);
void requests(void), redis_fork(void);
void calls(void), remote_calls(void), start_process(void), cpu_time(void);

#endif
