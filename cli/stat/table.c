#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/stat/stat.h"

#define ROW "  %-21s %-21s %-5s %-7s %7s %8s %5s %5s %7s  %s\n"

enum { MOST_IDLE_PROGRAMS = 6 };

static const char *or_dash(const char *word)
{
    return *word ? word : "-";
}

struct word_text reason_words(const struct status_connection *c)
{
    struct word_text words;

    snprintf(words.text, sizeof words.text, "%.72s%s%.72s%s%.64s%s", NAME_WORD(c->reason),
             *c->peer_reason ? " (peer: " : "", NAME_WORD(c->peer_reason), *c->particulars ? ": " : "",
             PHRASE(c->particulars), *c->peer_reason ? ")" : "");
    return words;
}

static void print_connection(const struct status_connection *c)
{
    uint64_t sent = c->moved.sent + c->tcp_sent, received = c->moved.received + c->tcp_received;

    printf(ROW, address_text(&c->local).text, address_text(&c->peer).text, path_word(c).text,
           or_dash(NAME_WORD(c->device)), size_word(sent).text, size_word(received).text,
           share_word(c->moved.sent + c->moved.received, sent + received).text,
           share_word(c->moved.zero_copied, c->moved.sent).text, size_word(c->returns).text,
           or_dash(reason_words(c).text));
}

static void print_process(const struct process *process)
{
    const struct status_head *head = &process->head;

    printf("%d %s: ", process->pid, NAME_WORD(head->program));
    if (process_answered(process))
        printf("%" PRIu64 " moved, %" PRIu64 " returned; %s sent and %s received off TCP%s", head->moves, head->returns,
               size_word(head->moved.sent).text, size_word(head->moved.received).text,
               process->state != STATE_ON ? "; " : "");
    bool is_unread = process->state == STATE_DORMANT && !process_answered(process);
    printf("%s%s\n", state_text(process->state), is_unread ? "; root can see its connections" : "");
    if (head->connection_count)
        printf(ROW, "LOCAL", "PEER", "PATH", "DEVICE", "SENT", "RECEIVED", "MOVED", "ZCOPY", "RETURNS", "REASON");
    for_each_connection (connection, process)
        print_connection(connection);
}

void print_table(const struct survey *survey)
{
    if (!survey->count)
        puts("No process that you may ask has the library.");
    for_each_process (process, survey)
        print_process(process);
}

static void print_idle(const struct survey *survey)
{
    struct {
        struct word_text name;
        size_t count;
    } programs[MOST_IDLE_PROGRAMS] = {0};
    size_t total = 0, others = 0;

    for_each_process (process, survey) {
        if (!process_is_idle(process))
            continue;
        struct word_text name = name_word(process->head.program, sizeof process->head.program);
        size_t i = 0;
        while (i < MOST_IDLE_PROGRAMS && programs[i].count && strcmp(programs[i].name.text, name.text) != 0)
            i++;
        if (i < MOST_IDLE_PROGRAMS)
            programs[i].name = name;
        ++*(i < MOST_IDLE_PROGRAMS ? &programs[i].count : &others);
        total++;
    }
    if (!total)
        return;
    printf("%zu idle, with nothing moved now:", total);
    for (size_t i = 0; i < MOST_IDLE_PROGRAMS && programs[i].count; i++)
        printf("%s %zu %s", i ? "," : "", programs[i].count, programs[i].name.text);
    if (others)
        printf(", and %zu more", others);
    putchar('\n');
}

void print_folded_table(const struct survey *survey)
{
    if (!survey->count)
        print_table(survey);
    for_each_process (process, survey)
        if (!process_is_idle(process))
            print_process(process);
    print_idle(survey);
}
