/* What idle connections cost: speed, CPU, descriptors and memory. Both ends wait in one epoll set each. */
#include <glob.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "bench/measure/measure.h"

enum { CHUNK = 50 * KIB, EVENTS = 64 };

static char buffer[CHUNK];
static pid_t ends[2];
static int epoll = -1, *fds; /* the first is the busy one */
static size_t open_count;

static void echo_for_ever(int listener)
{
    epoll = watch_for_input(epoll, listener);
    for (;;) {
        struct epoll_event events[EVENTS];
        for (int count = epoll_wait(epoll, events, EVENTS, -1); count-- > 0;) {
            int fd = events[count].data.fd;
            if (fd == listener) {
                watch_for_input(epoll, accept_client(listener));
                continue;
            }
            ssize_t received = recv(fd, buffer, sizeof buffer, 0);
            if (received > 0)
                send_all(fd, buffer, (size_t)received);
            else
                close(fd);
        }
    }
}

static void exchange_on_all(void *context)
{
    (void)context;
    for (size_t i = 0; i < open_count; i++)
        exchange(fds[i], buffer, SMALL);
}

static void open_connections(size_t count)
{
    for (; count; count--) {
        fds[open_count] = connect_to_address();
        epoll = watch_for_input(epoll, fds[open_count++]);
    }
    warm_up(fds, open_count, exchange_on_all, NULL);
}

/* The first connection bears the costs that a process pays only once. */
static void start_ends(void)
{
    int listener = listen_at_address();
    ends[0] = getpid();
    ends[1] = fork_server();
    if (!ends[1])
        echo_for_ever(listener);
    close(listener);
    fds = allocate((options.count + 1) * sizeof *fds);
    memset(buffer, 1, sizeof buffer);
    open_connections(1);
}

static double descriptors(pid_t pid)
{
    char pattern[64];
    glob_t found;
    snprintf(pattern, sizeof pattern, "/proc/%d/fd/*", pid);
    check(!glob(pattern, GLOB_NOSORT, NULL, &found), pattern);
    double count = (double)found.gl_pathc;
    globfree(&found);
    return count;
}

/* The number behind `label` in one of the process's files. */
static double figure_of(pid_t pid, const char *name, const char *label)
{
    char text[256];
    double figure = 0;
    snprintf(text, sizeof text, "/proc/%d/%s", pid, name);
    FILE *file = fopen(text, "r");
    check(file, text);
    while (fgets(text, sizeof text, file))
        if (!strncmp(text, label, strlen(label)))
            figure = strtod(text + strlen(label), NULL);
    fclose(file);
    return figure;
}

static double resident_kib(pid_t pid)
{
    return figure_of(pid, "smaps_rollup", "Rss:");
}

static double private_kib(pid_t pid)
{
    return figure_of(pid, "smaps_rollup", "Anonymous:") + figure_of(pid, "status", "VmPTE:");
}

static double cpu_seconds(pid_t pid)
{
    clockid_t clock;
    struct timespec time = {0};
    check(!clock_getcpuclockid(pid, &clock) && !clock_gettime(clock, &time), "reading a CPU clock");
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

struct gauge {
    double (*read)(pid_t);
    double before[2];
};

static struct gauge start_gauge(double (*read)(pid_t))
{
    return (struct gauge){read, {read(ends[0]), read(ends[1])}};
}

/* At the end where it grew more. */
static double growth(const struct gauge *gauge)
{
    double client = gauge->read(ends[0]) - gauge->before[0], server = gauge->read(ends[1]) - gauge->before[1];
    return client > server ? client : server;
}

static double growth_of_both(const struct gauge *gauge)
{
    return gauge->read(ends[0]) - gauge->before[0] + gauge->read(ends[1]) - gauge->before[1];
}

static void stay_idle(double seconds)
{
    struct epoll_event event;
    check(!epoll_wait(epoll, &event, 1, (int)(seconds * 1000)), "staying idle");
}

static void busy_round_trip(void *context)
{
    (void)context;
    struct epoll_event event;
    send_all(fds[0], buffer, SMALL);
    check(epoll_wait(epoll, &event, 1, -1) == 1 && receive_all(event.data.fd, buffer, SMALL), "awaiting the echo");
}

static void check_still_moved(void)
{
    uint64_t before = tcp_bytes(fds, open_count);
    exchange_on_all(NULL);
    check(!options.await_move || tcp_bytes(fds, open_count) == before, "keeping the idle connections moved");
}

void crowd(void)
{
    start_ends();
    struct gauge own_descriptors = start_gauge(descriptors), memory = start_gauge(resident_kib);
    double began = now();
    open_connections(options.count);
    print_result("opening_seconds", now() - began);
    stay_idle(options.idle_seconds);
    print_result("descriptors", growth(&own_descriptors) - (double)options.count);
    print_result("resident_kib", growth(&memory));

    struct gauge cpu = start_gauge(cpu_seconds);
    stay_idle(options.idle_seconds);
    print_result("cpu_percent", 100 * growth(&cpu) / options.idle_seconds);

    struct counters before = read_counters(fds, 1);
    began = now();
    size_t trips = repeat_for(options.seconds, busy_round_trip, NULL);
    print_result("rate", (double)trips / (now() - began));
    print_proof(fds, 1, before, trips * 2 * SMALL);
    print_result("requests", (double)trips);
    check_still_moved();
}

enum { REQUESTS = 40 };

static int open_and_ask(void)
{
    int fd = connect_to_address();
    for (int i = 0; i < REQUESTS; i++)
        exchange(fd, buffer, options.size);
    return fd;
}

static void come_and_go(void *context)
{
    (void)context;
    close(open_and_ask());
}

static void print_cost_of_a_connection(const char *name)
{
    repeat_for(options.seconds / 4, come_and_go, NULL);
    struct gauge cpu = start_gauge(cpu_seconds);
    uint64_t before = tcp_bytes(NULL, 0);
    size_t count = repeat_for(options.seconds, come_and_go, NULL);
    print_result(name, 1e6 * growth_of_both(&cpu) / (double)count);
    check(!options.await_move || tcp_bytes(NULL, 0) - before < count * REQUESTS * options.size, "moving most of them");
}

/* The last round, which shows that all have moved, does not count. */
static double open_until_all_have_moved(void)
{
    double began = now();
    while (open_count <= options.count)
        fds[open_count++] = open_and_ask();
    for (;;) {
        double seconds = now() - began;
        uint64_t before = tcp_bytes(fds, open_count);
        exchange_on_all(NULL);
        if (!options.await_move || tcp_bytes(fds, open_count) == before)
            return seconds;
        check(seconds < 100, "leaving TCP");
    }
}

static void polled_round_trip(void *context)
{
    struct pollfd *entries = context, *busy = entries + options.count / 2;
    send_all(busy->fd, buffer, options.size);
    check(poll(entries, options.count, -1) == 1 && busy->revents && receive_all(busy->fd, buffer, options.size),
          "awaiting the echo");
}

static void print_cost_of_poll(void)
{
    struct pollfd *entries = allocate(options.count * sizeof *entries);
    for (size_t i = 0; i < options.count; i++)
        entries[i] = (struct pollfd){fds[1 + i], POLLIN, 0};
    repeat_for(options.seconds / 4, polled_round_trip, entries);
    struct counters before = read_counters(fds, open_count);
    double cpu = cpu_seconds(ends[0]);
    size_t trips = repeat_for(options.seconds, polled_round_trip, entries);
    print_result("poll_us", 1e6 * (cpu_seconds(ends[0]) - cpu) / (double)trips);
    print_proof(fds, open_count, before, trips * 2 * options.size);
    free(entries);
}

void thousands(void)
{
    start_ends();
    print_cost_of_a_connection("alone_us");
    struct gauge cpu = start_gauge(cpu_seconds);
    print_result("opening_seconds", open_until_all_have_moved());
    print_result("opening_cpu_seconds", growth_of_both(&cpu));
    print_result("descriptors", growth(&(struct gauge){descriptors, {0, 0}}));
    stay_idle(1.5); /* each of them is sampled for a second after its last byte, which is no cost of the next move */
    print_cost_of_a_connection("beside_us");
    print_cost_of_poll();
    check_still_moved();
}

void crowd_serve(void)
{
    int listener = listen_at_address();
    announce_listening();
    echo_for_ever(listener);
}

/* Under `use = "sdp"` an echo comes only once its connection has moved. */
static void move_connections(size_t count)
{
    int *batch = fds + open_count;
    for (size_t i = 0; i < count; i++)
        send_all(batch[i] = connect_to_address(), buffer, SMALL);
    for (size_t i = 0; i < count; i++)
        check(receive_all(batch[i], buffer, SMALL), "awaiting the echo");
    open_count += count;
}

static void time_moves(void)
{
    /* The kernel counts each SYN as a byte. */
    struct counters before = {.tcp_bytes = open_count + options.count,
                              .cpu_seconds = read_counters(fds, 0).cpu_seconds};
    double began = now();
    move_connections(options.count);
    print_result("rate", (double)options.count / (now() - began));
    print_proof(fds, open_count, before, open_count * 2 * SMALL);
}

void crowd_move(void)
{
    fds = allocate((options.count + 1) * sizeof *fds);
    move_connections(1);
    time_moves();
}

/* The pause lets the returns finish. */
void crowd_move_again(void)
{
    fds = allocate(options.count * sizeof *fds);
    move_connections(options.count);
    while (open_count)
        close(fds[--open_count]);
    poll(NULL, 0, 1000);
    time_moves();
}

static void exchange_chunk(void *context)
{
    (void)context;
    exchange(fds[0], buffer, CHUNK);
}

void crowd_bulk(void)
{
    fds = allocate(options.count * sizeof *fds);
    /* At once, echoes would lie unread for long enough to count as stalls. */
    while (open_count < options.count)
        move_connections(1);
    repeat_for(options.seconds / 2, exchange_chunk, NULL);
    struct counters before = read_counters(fds, 1);
    double began = now();
    size_t bytes = repeat_for(options.seconds, exchange_chunk, NULL) * 2 * CHUNK;
    print_result("rate", (double)bytes / (now() - began));
    print_proof(fds, 1, before, bytes);
}

enum { ACCEPT, EPOLL_CTL, CLOSE, TIMED_CALLS, MOST_SAMPLES = 1000000, FEWEST_SAMPLES = 5000, BURST = 50 };

static const double MOVING_SECONDS = 60;
static float *samples[TIMED_CALLS];
static size_t sample_count;

static void time_short_connection(int listener)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    int client = socket(AF_INET, SOCK_STREAM, 0);
    /* A reset leaves no port in TIME_WAIT. */
    check(!getsockname(listener, (struct sockaddr *)&address, &size) &&
              !setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)) &&
              !connect(client, (struct sockaddr *)&address, size) && sample_count < MOST_SAMPLES,
          "making a short connection");
    double times[TIMED_CALLS + 1] = {[ACCEPT] = now()};
    int fd = accept(listener, NULL, NULL);
    times[EPOLL_CTL] = now();
    watch_for_input(epoll, fd);
    times[CLOSE] = now();
    close(fd);
    times[TIMED_CALLS] = now();
    close(client);
    for (size_t call = 0; call < TIMED_CALLS; call++)
        samples[call][sample_count] = (float)(times[call + 1] - times[call]);
    sample_count++;
}

/* One round trip on each, with the timed calls among them. */
static void exchange_beside_short_connections(int listener)
{
    for (size_t first = 0; first < open_count; first += BURST) {
        size_t end = first + BURST < open_count ? first + BURST : open_count;
        for (size_t i = first; i < end; i++)
            send_all(fds[i], buffer, SMALL);
        for (size_t i = first; i < end; i++) {
            time_short_connection(listener);
            check(receive_all(fds[i], buffer, SMALL), "awaiting the echo");
        }
    }
}

/* Rounds before the first handshake do not count: the library has then opened no descriptor. */
void bystander(void)
{
    static const char *const names[TIMED_CALLS] = {"accept", "epoll_ctl", "close"};
    start_ends();
    struct sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    check(!bind(listener, (struct sockaddr *)&any_port, sizeof any_port) && !listen(listener, 1), "listening");
    for (size_t call = 0; call < TIMED_CALLS; call++)
        samples[call] = allocate(MOST_SAMPLES * sizeof **samples);
    for (; open_count <= options.count; open_count++)
        exchange(fds[open_count] = connect_to_address(), buffer, SMALL);
    double deadline = now() + MOVING_SECONDS;
    for (bool goes_on = true; goes_on;) {
        uint64_t before = tcp_bytes(fds, open_count);
        double own_descriptors = descriptors(ends[0]);
        size_t counted = sample_count;
        exchange_beside_short_connections(listener);
        uint64_t carried = tcp_bytes(fds, open_count) - before;
        if (options.await_move && carried >= (open_count - 1) * 2 * SMALL && descriptors(ends[0]) == own_descriptors)
            sample_count = counted;
        check(now() < deadline, "leaving TCP");
        goes_on = options.await_move ? carried : sample_count < FEWEST_SAMPLES;
    }
    for (size_t call = 0; call < TIMED_CALLS; call++)
        print_result(names[call], percentile(samples[call], sample_count, 0.999) * 1e6);
    print_result("samples", (double)sample_count);
    struct counters before = read_counters(fds, open_count);
    exchange_on_all(NULL);
    print_proof(fds, open_count, before, open_count * 2 * SMALL);
}

/* A shared page that no end has mapped is in nobody's resident set, yet still takes memory. */
static double shared_kib(void)
{
    char line[512], *rest;
    size_t page = (size_t)getpagesize(), pages = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    check(maps, "/proc/self/maps");
    while (fgets(line, sizeof line, maps)) {
        if (!strstr(line, "/memfd:"))
            continue;
        uintptr_t at = strtoul(line, &rest, 16), end = strtoul(rest + 1, NULL, 16);
        for (unsigned char present; at < end; at += page)
            pages += !mincore((void *)at, page, &present) && present & 1;
    }
    fclose(maps);
    return (double)(pages * page) / KIB;
}

void idle_memory(void)
{
    start_ends();
    struct gauge memory = start_gauge(resident_kib), private_memory = start_gauge(private_kib);
    /* The first connection's rings are resident now and go while it idles, which must not count as a saving. */
    double first_rings = shared_kib();
    open_connections(options.count);
    struct counters before = read_counters(fds, open_count);
    for (size_t i = 1; i < open_count; i++)
        for (size_t sent = 0; sent < options.size; sent += CHUNK)
            exchange(fds[i], buffer, CHUNK);
    stay_idle(options.idle_seconds);
    print_result("resident_kib", (growth(&memory) + first_rings) / (double)open_count);
    print_result("shared_kib", shared_kib() / (double)open_count);
    print_result("total_kib", growth_of_both(&private_memory) + shared_kib());
    check_still_moved();
    print_proof(fds, open_count, before, 2 * options.count * options.size);
}
