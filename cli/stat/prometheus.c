/* Series are by process: one for each connection would swamp the database. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/stat/stat.h"
#include "common/input/report.h"

static const struct counter {
    const char *name, *help;
    size_t offset;
} counters[] = {
    {"moves_total", "Moves onto a fast path.", offsetof(struct status_head, moves)},
    {"returns_total", "Returns to TCP, closes included.", offsetof(struct status_head, returns)},
    {"moved_sent_bytes_total", "Bytes sent on a fast path.", offsetof(struct status_head, moved.sent)},
    {"moved_received_bytes_total", "Bytes received on a fast path.", offsetof(struct status_head, moved.received)},
    {"zero_copy_sent_bytes_total", "Bytes sent without a copy.", offsetof(struct status_head, moved.zero_copied)},
};

void prometheus_declare(const char *name, const char *type, const char *help)
{
    printf("# HELP libsdp_%s %s\n# TYPE libsdp_%s %s\n", name, help, name, type);
}

static void begin_sample(const char *name, const struct process *process)
{
    printf("libsdp_%s{pid=\"%d\",program=\"%s\"", name, process->pid, NAME_WORD(process->head.program));
}

static int by_labels(const void *one, const void *other)
{
    const struct status_connection *a = one, *b = other;

    return strcmp(path_word(a).text, path_word(b).text)
               ?: strncmp(a->device, b->device, sizeof a->device)
                      ?: strncmp(a->reason, b->reason, sizeof a->reason);
}

static void print_connections(const struct process *process)
{
    size_t count = process->head.connection_count;

    if (count)
        qsort(process->connections, count, sizeof *process->connections, by_labels);
    for (size_t first = 0, next = 0; first < count; first = next) {
        const struct status_connection *c = &process->connections[first];
        while (next < count && !by_labels(c, &process->connections[next]))
            next++;
        begin_sample("connections", process);
        printf(",path=\"%s\",device=\"%s\",reason=\"%s\"} %zu\n", path_word(c).text, NAME_WORD(c->device),
               NAME_WORD(c->reason), next - first);
    }
}

void print_prometheus(const struct survey *survey)
{
    prometheus_declare("process", "gauge", "A process that has the library.");
    for_each_process (process, survey) {
        begin_sample("process", process);
        printf(",state=\"%s\"} 1\n", state_code(process->state));
    }
    prometheus_declare("connections", "gauge", "Open connections.");
    for_each_process (process, survey)
        print_connections(process);
    for (const struct counter *counter = counters; counter < counters + COUNT_OF(counters); counter++) {
        prometheus_declare(counter->name, "counter", counter->help);
        for_each_process (process, survey) {
            if (!process_answered(process))
                continue;
            begin_sample(counter->name, process);
            printf("} %" PRIu64 "\n", *(const uint64_t *)((const char *)&process->head + counter->offset));
        }
    }
}
