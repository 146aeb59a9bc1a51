/* The kernel's counters, which show what carried the bytes of the timed stretch. */
#include <glob.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/measure/measure.h"

static const double WARM_UP_SECONDS = 0.1, MOVE_SECONDS = 60;

/* Both ways. UINT64_MAX if the kernel does not say, as for a Unix socket. */
uint64_t tcp_bytes(const int *fds, size_t count)
{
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
    return (struct counters){tcp_bytes(fds, count), rdma_packets()};
}

void print_proof(const int *fds, size_t count, struct counters before, size_t payload)
{
    struct counters after = read_counters(fds, count);
    print_result("payload", (double)payload);
    print_result("rdma_packets", (double)(after.rdma_packets - before.rdma_packets));
    if (after.tcp_bytes != UINT64_MAX)
        print_result("tcp_bytes", (double)(after.tcp_bytes - before.tcp_bytes));
}
