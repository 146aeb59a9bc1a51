/* Lays the rates out in a given size. Every word is ASCII, so a byte is a column. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cli/top/top.h"

#define PROCESS_ROW "%7s %7s %7s %4s %6s %6s %-7s %s"
#define CONNECTION_ROW "%7s %7s %7s %-*s %-*s %s%s%s"

enum { OTHER_LINES = 5 }; /* the totals, and a blank line and a heading for each table */

struct canvas {
    unsigned columns, lines, used;
};

/* On a terminal the last line has no newline, which would scroll. */
__attribute__((format(printf, 2, 3))) static void print_line(struct canvas *canvas, const char *format, ...)
{
    char line[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (!canvas->lines)
        puts(line);
    else if (canvas->used < canvas->lines)
        printf("%s\033[K%.*s", canvas->used++ ? "\n" : "\033[H", (int)canvas->columns, line);
}

static uint64_t whole_bytes(double rate)
{
    return rate < 1e18 ? (uint64_t)(rate + 0.5) : (uint64_t)1e18;
}

#define RATE_WORD(rate) (size_word(whole_bytes(rate)).text)

static struct word_text fast_word(const struct rate *rate)
{
    return share_word(whole_bytes(rate->fast), whole_bytes(rate->sent + rate->received));
}

static struct word_text number_word(unsigned number)
{
    struct word_text word;

    snprintf(word.text, sizeof word.text, "%u", number);
    return word;
}

/* Of `room` lines, the last says how many rows are left out. */
static size_t rows_shown(const struct top_rows *rows, size_t room)
{
    return rows->count <= room ? rows->count : room - (room > 1);
}

static void print_rest(struct canvas *canvas, const struct top_rows *rows, size_t room)
{
    if (rows->count > room && room > 1)
        print_line(canvas, "%7s and %zu more", "", rows->count - rows_shown(rows, room));
}

static void print_processes(struct canvas *canvas, const struct top_rows *rows, size_t room)
{
    print_line(canvas, PROCESS_ROW, "PID", "SENT/s", "RECV/s", "FAST", "CONNS", "MOVED", "STATE", "PROGRAM");
    for (size_t i = 0; i < rows_shown(rows, room); i++) {
        const struct process *process = rows->rows[i].process;
        const struct rate *rate = &rows->rows[i].rate;
        unsigned moved = 0;
        for_each_connection (c, process)
            moved += *c->path != '\0';
        print_line(canvas, PROCESS_ROW, number_word((unsigned)process->pid).text, RATE_WORD(rate->sent),
                   RATE_WORD(rate->received), fast_word(rate).text, number_word(process->head.connection_count).text,
                   number_word(moved).text, state_code(process->state), NAME_WORD(process->head.program));
    }
    print_rest(canvas, rows, room);
}

static int widened(int width, const union address *address)
{
    int length = (int)strlen(address_text(address).text);

    return length > width ? length : width;
}

static void print_connections(struct canvas *canvas, const struct top_rows *rows, size_t room)
{
    int local = sizeof "LOCAL" - 1, peer = sizeof "PEER" - 1;

    for (size_t i = 0; i < rows_shown(rows, room); i++) {
        local = widened(local, &rows->rows[i].connection->local);
        peer = widened(peer, &rows->rows[i].connection->peer);
    }
    print_line(canvas, CONNECTION_ROW, "PID", "SENT/s", "RECV/s", local, "LOCAL", peer, "PEER", "PATH", "", "");
    for (size_t i = 0; i < rows_shown(rows, room); i++) {
        const struct top_row *row = &rows->rows[i];
        const struct status_connection *c = row->connection;
        struct word_text detail = *c->path ? name_word(c->device, sizeof c->device) : reason_words(c);
        print_line(canvas, CONNECTION_ROW, number_word((unsigned)row->process->pid).text, RATE_WORD(row->rate.sent),
                   RATE_WORD(row->rate.received), local, address_text(&c->local).text, peer,
                   address_text(&c->peer).text, path_word(c).text, *detail.text ? " " : "", detail.text);
    }
    print_rest(canvas, rows, room);
}

void print_rates(const struct rates *rates, unsigned columns, unsigned lines)
{
    struct canvas canvas = {columns, lines, 0};
    size_t room = !lines ? SIZE_MAX : lines > OTHER_LINES + 2 ? lines - OTHER_LINES : 2;
    /* Half for each table, and what one does not need for the other. */
    size_t for_processes = rates->connections.count < room / 2 ? room - rates->connections.count : room - room / 2;

    if (for_processes > rates->processes.count)
        for_processes = rates->processes.count;
    print_line(&canvas, "sent %s/s, received %s/s, fast %s; processes %zu, idle %zu; connections %zu",
               RATE_WORD(rates->total.sent), RATE_WORD(rates->total.received), fast_word(&rates->total).text,
               rates->processes.count + rates->idle_count, rates->idle_count, rates->connections.count);
    print_line(&canvas, "%s", "");
    print_processes(&canvas, &rates->processes, for_processes);
    print_line(&canvas, "%s", "");
    print_connections(&canvas, &rates->connections, room - for_processes);
    /* Erasing from a full last column would take its character. */
    if (canvas.used < lines)
        fputs("\n\033[J", stdout);
}
