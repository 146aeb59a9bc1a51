/* One line, so that --watch gives a stream of documents. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/stat/stat.h"

static void print_word(const char *key, const char *word)
{
    printf(*word ? ",\"%s\":\"%s\"" : ",\"%s\":null", key, word);
}

static void print_count(const char *key, uint64_t count)
{
    printf(",\"%s\":%" PRIu64, key, count);
}

static void print_traffic(const struct traffic *moved)
{
    print_count("moved_sent", moved->sent);
    print_count("moved_received", moved->received);
    print_count("zero_copy_sent", moved->zero_copied);
}

static void print_connection(const struct status_connection *c)
{
    printf("{\"role\":\"%s\"", c->is_server ? "server" : "client");
    print_word("local", address_text(&c->local).text);
    print_word("peer", address_text(&c->peer).text);
    print_word("path", path_word(c).text);
    print_word("device", NAME_WORD(c->device));
    print_word("reason", NAME_WORD(c->reason));
    print_word("peer_reason", NAME_WORD(c->peer_reason));
    print_word("particulars", PHRASE(c->particulars));
    print_traffic(&c->moved);
    print_count("tcp_sent", c->tcp_sent);
    print_count("tcp_received", c->tcp_received);
    print_count("returns", c->returns);
    putchar('}');
}

static void print_process(const struct process *process)
{
    printf("{\"pid\":%d,\"program\":\"%s\"", process->pid, NAME_WORD(process->head.program));
    print_word("state", state_code(process->state));
    print_word("explanation", state_text(process->state));
    if (process_answered(process)) {
        print_count("moves", process->head.moves);
        print_count("returns", process->head.returns);
        print_traffic(&process->head.moved);
    }
    fputs(",\"connections\":[", stdout);
    for_each_connection (connection, process) {
        fputs(connection == process->connections ? "" : ",", stdout);
        print_connection(connection);
    }
    fputs("]}", stdout);
}

void print_json(const struct survey *survey)
{
    fputs("{\"version\":1,\"processes\":[", stdout);
    for_each_process (process, survey) {
        fputs(process == survey->processes ? "" : ",", stdout);
        print_process(process);
    }
    puts("]}");
}
