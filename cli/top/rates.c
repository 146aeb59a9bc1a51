/* The difference between two surveys. */
#include <stdlib.h>
#include <string.h>

#include "cli/message.h"
#include "cli/top/top.h"
#include "sdp_core/base/clock.h"

static int by_inode(const void *one, const void *other)
{
    uint64_t a = ((const struct status_connection *)one)->inode, b = ((const struct status_connection *)other)->inode;

    return (a > b) - (a < b);
}

/* Equal rows keep their places from one picture to the next. */
static int by_rate(const void *one, const void *other)
{
    const struct top_row *a = one, *b = other;
    double more = b->rate.sent + b->rate.received - (a->rate.sent + a->rate.received);

    if (more != 0)
        return more > 0 ? 1 : -1;
    if (a->process->pid != b->process->pid || !a->connection)
        return a->process->pid - b->process->pid;
    return by_inode(a->connection, b->connection);
}

/* A counter starts again when the process executes another program. */
static double growth(uint64_t before, uint64_t now, double seconds)
{
    return now > before && seconds > 0 ? (double)(now - before) / seconds : 0;
}

static struct rate fast_rate(const struct traffic *before, const struct traffic *now, double seconds)
{
    double sent = growth(before->sent, now->sent, seconds), received = growth(before->received, now->received, seconds);

    return (struct rate){sent, received, sent + received};
}

static struct rate sum(struct rate one, struct rate other)
{
    return (struct rate){one.sent + other.sent, one.received + other.received, one.fast + other.fast};
}

static void add_row(struct top_rows *rows, struct top_row row)
{
    rows->rows = grow_array(rows->rows, rows->count, sizeof row);
    rows->rows[rows->count++] = row;
}

/* With no earlier answer there is no time to divide by, and every rate is 0. */
static void add_process(struct rates *rates, const struct process *before, const struct process *now)
{
    static const struct status_connection fresh;
    double seconds = before ? (double)(now->asked_at - before->asked_at) / SECOND : 0;
    struct rate whole = fast_rate(before ? &before->head.moved : &fresh.moved, &now->head.moved, seconds);

    for_each_connection (c, now) {
        const struct status_connection *old =
            before ? bsearch(c, before->connections, before->head.connection_count, sizeof *c, by_inode) : NULL;
        old = old ?: &fresh;
        struct rate tcp = {growth(old->tcp_sent, c->tcp_sent, seconds),
                           growth(old->tcp_received, c->tcp_received, seconds), 0};
        add_row(&rates->connections, (struct top_row){now, c, sum(tcp, fast_rate(&old->moved, &c->moved, seconds))});
        whole = sum(whole, tcp);
    }
    rates->total = sum(rates->total, whole);
    if (process_is_idle(now) && whole.fast == 0)
        rates->idle_count++;
    else
        add_row(&rates->processes, (struct top_row){now, NULL, whole});
}

static const struct process *earlier_answer(const struct survey *before, pid_t pid)
{
    for_each_process (process, before)
        if (process->pid == pid && process_answered(process))
            return process;
    return NULL;
}

static void sort(struct top_rows *rows)
{
    if (rows->count)
        qsort(rows->rows, rows->count, sizeof *rows->rows, by_rate);
}

struct rates rates_between(const struct survey *before, struct survey *now)
{
    struct rates rates = {0};

    for_each_process (process, now) {
        if (process->head.connection_count)
            qsort(process->connections, process->head.connection_count, sizeof *process->connections, by_inode);
        add_process(&rates, process_answered(process) ? earlier_answer(before, process->pid) : NULL, process);
    }
    sort(&rates.processes);
    sort(&rates.connections);
    return rates;
}

void rates_free(struct rates *rates)
{
    free(rates->processes.rows);
    free(rates->connections.rows);
}
