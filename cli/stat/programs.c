/* Prometheus series by program. A sum over the living processes would fall when one ends, which Prometheus takes for a
 * restart from zero, and so for a burst of events. So a file keeps each sum, and what was last seen of each source. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/stat/stat.h"
#include "common/input/report.h"

#define HEADING "libsdp counters 1\n"
/* How long a source that does not answer, and a program that has no process, are remembered. */
enum { SOURCE_SECONDS = 3600, PROGRAM_SECONDS = 7 * 86400 };

static const struct metric {
    const char *name, *help;
    size_t offset;
    bool has_reasons;
} metrics[] = {
#define METRIC(name, member, has_reasons, help)                                      \
    {                                                                                \
        "program_" name "_total", help, offsetof(struct totals, member), has_reasons \
    }
    METRIC("moves", moves, false, "Moves onto a fast path."),
    METRIC("closes", closes, false, "Moved connections that were closed, or that the peer returned."),
    METRIC("fallbacks", fallbacks, true, "Returns to TCP of connections that go on."),
    METRIC("resets", resets, true, "Connections that the library reset."),
    METRIC("link_failures", link_failures, false, "Moved connections whose link failed."),
    METRIC("failed_moves", failed_moves, true, "Connections that tried to move, and stayed on TCP."),
    METRIC("sent_bytes", sent, false, "Bytes sent on a fast path."),
    METRIC("received_bytes", received, false, "Bytes received on a fast path."),
};

/* A line of the file. */
struct count {
    uint64_t source; /* the id of some processes' totals; 0 for the program's sum */
    char metric[40], reason[24];
    struct word_text program;
    uint64_t value;
    int64_t seen_at;
};

struct counts {
    struct count *items;
    size_t size;
};

const char *programs_file;

static struct count *find_or_add(struct counts *counts, struct count key)
{
    for (struct count *count = counts->items; count != counts->items + counts->size; count++)
        if (count->source == key.source && !strcmp(count->metric, key.metric) && !strcmp(count->reason, key.reason) &&
            !strcmp(count->program.text, key.program.text))
            return count;
    counts->items = grow_array(counts->items, counts->size, sizeof key);
    counts->items[counts->size] = key;
    return &counts->items[counts->size++];
}

static struct counts read_counts(FILE *file)
{
    struct counts counts = {0};
    struct count count;
    char line[512];

    if (fgets(line, sizeof line, file) && strcmp(line, HEADING) != 0)
        exit(complain("%s holds something else than this command's counters; name a new file", programs_file));
    while (fgets(line, sizeof line, file)) {
        if (sscanf(line, "%" SCNx64 " %39[a-z_] %23[a-z-] %" SCNu64 " %" SCNd64 " %256[^\"\\ \n]", &count.source,
                   count.metric, count.reason, &count.value, &count.seen_at, count.program.text) == 6) {
            counts.items = grow_array(counts.items, counts.size, sizeof count);
            counts.items[counts.size++] = count;
        }
    }
    return counts;
}

/* After the living have been noted: a source that was forgotten would be counted again. */
static void forget_old(struct counts *counts)
{
    size_t kept = 0;

    for (const struct count *c = counts->items; c != counts->items + counts->size; c++)
        if (time(NULL) - (c->source ? SOURCE_SECONDS : PROGRAM_SECONDS) < c->seen_at)
            counts->items[kept++] = *c;
    counts->size = kept;
}

static void write_counts(FILE *file, const struct counts *counts)
{
    rewind(file);
    fputs(HEADING, file);
    for (const struct count *c = counts->items; c != counts->items + counts->size; c++)
        if (c->value)
            fprintf(file, "%" PRIx64 " %s %s %" PRIu64 " %" PRId64 " %s\n", c->source, c->metric, c->reason, c->value,
                    c->seen_at, c->program.text);
    if (fflush(file) || ftruncate(fileno(file), ftell(file)))
        exit(complain("cannot write %s: %s", programs_file, strerror(errno)));
}

static struct word_text program_of(const struct process *process)
{
    return name_word(*process->head.program ? process->head.program : "-", sizeof process->head.program);
}

static void note_value(struct counts *counts, const struct process *process, const char *metric, const char *reason,
                       uint64_t value)
{
    struct count key = {.source = process->head.totals_id, .program = program_of(process)};
    uint64_t growth = 0;

    snprintf(key.metric, sizeof key.metric, "%s", metric);
    snprintf(key.reason, sizeof key.reason, "%s", reason);
    if (value) {
        struct count *source = find_or_add(counts, key);
        growth = value > source->value ? value - source->value : 0;
        source->value += growth;
        source->seen_at = time(NULL);
    }
    key.source = 0;
    find_or_add(counts, key)->value += growth;
}

/* An increase shows only in a series that was there before, so each program has the reason "none", at zero. The alerts
 * sum over the reasons first. */
static void note_process(struct counts *counts, const struct process *process)
{
    for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++) {
        const uint64_t *values = (const void *)((const char *)&process->head.totals + metric->offset);
        for (enum reason reason = REASON_NONE; reason < (metric->has_reasons ? REASON_COUNT : 1); reason++)
            if (!reason || values[reason])
                note_value(counts, process, metric->name, reason_code(reason), values[reason]);
    }
    /* A program's sums stay or go together, or the sum over its reasons would fall. */
    struct word_text program = program_of(process);
    for (struct count *c = counts->items; c != counts->items + counts->size; c++)
        if (!c->source && !strcmp(c->program.text, program.text))
            c->seen_at = time(NULL);
}

/* Gauges are counted in the same way, but not kept. */
static void note_gauge(struct counts *gauges, const struct process *process, const char *metric, const char *label)
{
    struct count key = {.program = program_of(process)};

    snprintf(key.metric, sizeof key.metric, "%s", metric);
    snprintf(key.reason, sizeof key.reason, "%.23s", label);
    find_or_add(gauges, key)->value++;
}

static void print_samples(const struct counts *counts, const char *metric, const char *label)
{
    for (const struct count *c = counts->items; c != counts->items + counts->size; c++) {
        if (c->source || strcmp(c->metric, metric) != 0)
            continue;
        printf("libsdp_%s{program=\"%s\"", metric, c->program.text);
        if (label)
            printf(",%s=\"%s\"", label, c->reason);
        printf("} %" PRIu64 "\n", c->value);
    }
}

static void print_gauges(const struct survey *survey)
{
    struct counts gauges = {0};

    for_each_process (process, survey) {
        if (process->state != STATE_DORMANT || process->head.totals_id)
            note_gauge(&gauges, process, "program_processes", state_code(process->state));
        for_each_connection (c, process) {
            if (*c->reason)
                note_gauge(&gauges, process, "program_tcp_connections", NAME_WORD(c->reason));
            else
                note_gauge(&gauges, process, "program_moved_connections", path_word(c).text);
        }
    }
    prometheus_declare("program_processes", "gauge", "Processes that have the library and have used TCP.");
    print_samples(&gauges, "program_processes", "state");
    prometheus_declare("program_moved_connections", "gauge", "Open connections on a fast path.");
    print_samples(&gauges, "program_moved_connections", "path");
    prometheus_declare("program_tcp_connections", "gauge", "Open connections on TCP.");
    print_samples(&gauges, "program_tcp_connections", "reason");
    free(gauges.items);
}

void print_programs(const struct survey *survey)
{
    int fd = open(programs_file, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644);
    FILE *file = fd < 0 || lseek(fd, 0, SEEK_SET) || flock(fd, LOCK_EX) ? NULL : fdopen(fd, "r+");

    if (!file)
        exit(complain("cannot keep the counters in %s: %s", programs_file, strerror(errno)));
    struct counts counts = read_counts(file);
    for_each_process (process, survey)
        if (process->head.totals_id)
            note_process(&counts, process);
    forget_old(&counts);
    write_counts(file, &counts);
    fclose(file);
    print_gauges(survey);
    for (const struct metric *metric = metrics; metric < metrics + COUNT_OF(metrics); metric++) {
        prometheus_declare(metric->name, "counter", metric->help);
        print_samples(&counts, metric->name, metric->has_reasons ? "reason" : NULL);
    }
    free(counts.items);
}
