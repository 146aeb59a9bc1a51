/* The kernel's counters, which show what carried the bytes of the timed stretch, and at what cost. */
#include <glob.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "bench/measure/measure.h"

static const double WARM_UP_SECONDS = 0.1, MOVE_SECONDS = 60;

/* Of the whole network namespace. 52 bytes are the least that a packet's headers take, so it errs upwards. */
static uint64_t loopback_payload(void)
{
    char line[256], *rest;
    uint64_t payload = 0;
    FILE *file = fopen("/proc/self/net/dev", "r");
    check(file, "/proc/self/net/dev");
    while (fgets(line, sizeof line, file)) {
        if (!(rest = strstr(line, " lo:")))
            continue;
        uint64_t bytes = strtoull(rest + strlen(" lo:"), &rest, 10);
        payload = bytes - 52 * strtoull(rest, NULL, 10);
    }
    fclose(file);
    return payload;
}

/* Both ways. UINT64_MAX if the kernel does not say, as for a Unix socket.
 * Without `fds`, as for connections that come and go, all that crossed loopback. */
uint64_t tcp_bytes(const int *fds, size_t count)
{
    if (!fds)
        return loopback_payload();
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        struct tcp_info info = {0};
        if (getsockopt(fds[i], IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}))
            return UINT64_MAX;
        sum += info.tcpi_bytes_acked + info.tcpi_bytes_received;
    }
    return sum;
}

/* Sent and received, under Soft-RoCE's names and an adapter's. */
static uint64_t rdma_packets(void)
{
    glob_t files;
    uint64_t sum = 0;
    if (glob("/sys/class/infiniband/*/ports/*/{hw_counters/{sent,rcvd}_pkts,counters/port_{xmit,rcv}_packets}",
             GLOB_BRACE, NULL, &files))
        return 0;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char line[32];
        FILE *file = fopen(files.gl_pathv[i], "r");
        check(file, files.gl_pathv[i]);
        if (fgets(line, sizeof line, file))
            sum += strtoull(line, NULL, 10);
        fclose(file);
    }
    globfree(&files);
    return sum;
}

/* Of the server's core and the client's, whoever used them: so the kernel's work for either end counts too. */
static double cpu_seconds(void)
{
    enum { IDLE = 3, IOWAIT, STEAL = 7 }; /* columns of /proc/stat */
    const char *cpus = getenv("BENCH_CPUS");
    char line[256], *rest;
    unsigned long server = strtoul(cpus && *cpus ? cpus : "0,1", &rest, 10);
    unsigned long client = *rest ? strtoul(rest + 1, NULL, 10) : server;
    uint64_t ticks = 0;
    FILE *file = fopen("/proc/stat", "r");
    check(file, "/proc/stat");
    while (fgets(line, sizeof line, file) && !strncmp(line, "cpu", 3)) {
        unsigned long cpu = strtoul(line + 3, &rest, 10);
        if (line[3] == ' ' || (cpu != server && cpu != client))
            continue;
        for (int column = 0; column < STEAL; column++) {
            uint64_t value = strtoull(rest, &rest, 10);
            ticks += column == IDLE || column == IOWAIT ? 0 : value;
        }
    }
    fclose(file);
    return (double)ticks / (double)sysconf(_SC_CLK_TCK);
}

static double cpu_seconds_of(pid_t process)
{
    clockid_t clock = 0;
    struct timespec used = {0};
    check(!clock_getcpuclockid(process, &clock) && !clock_gettime(clock, &used), "reading a process's CPU time");
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

void cpu_time(void)
{
    print_result("cpu_seconds", cpu_seconds());
}

void warm_up(const int *fds, size_t count, operation *run, void *context)
{
    double deadline = now() + MOVE_SECONDS + (double)count / 25;
    for (;;) {
        uint64_t before = tcp_bytes(fds, count);
        repeat_for(WARM_UP_SECONDS, run, context);
        if (!options.await_move || tcp_bytes(fds, count) == before)
            return;
        check(now() < deadline, "leaving TCP");
    }
}

struct counters read_counters(const int *fds, size_t count)
{
    double cpu = options.server_pid ? cpu_seconds_of(getpid()) + cpu_seconds_of(options.server_pid) : cpu_seconds();
    return (struct counters){tcp_bytes(fds, count), rdma_packets(), cpu};
}

void print_proof(const int *fds, size_t count, struct counters before, size_t payload)
{
    struct counters after = read_counters(fds, count);
    print_result("payload", (double)payload);
    print_result("rdma_packets", (double)(after.rdma_packets - before.rdma_packets));
    print_result("cpu_seconds", after.cpu_seconds - before.cpu_seconds);
    if (after.tcp_bytes != UINT64_MAX)
        print_result("tcp_bytes", (double)(after.tcp_bytes - before.tcp_bytes));
}
