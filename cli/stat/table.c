#include <inttypes.h>
#include <stdio.h>

#include "cli/stat/stat.h"

#define ROW "  %-21s %-21s %-5s %-7s %7s %8s %5s %5s %7s  %s\n"

static const char *or_dash(const char *word)
{
    return *word ? word : "-";
}

static void print_connection(const struct status_connection *c)
{
    uint64_t sent = c->moved.sent + c->tcp_sent, received = c->moved.received + c->tcp_received;

    printf(ROW, address_text(&c->local).text, address_text(&c->peer).text, path_word(c).text,
           or_dash(NAME_WORD(c->device)), size_word(sent).text, size_word(received).text,
           share_word(c->moved.sent + c->moved.received, sent + received).text,
           share_word(c->moved.zero_copied, c->moved.sent).text, size_word(c->returns).text,
           or_dash(NAME_WORD(c->reason)));
}

void print_table(const struct survey *survey)
{
    if (!survey->count)
        puts("No process that you may ask has the library.");
    for_each_process (process, survey) {
        const struct status_head *head = &process->head;
        printf("%d %s: ", process->pid, NAME_WORD(head->program));
        if (process_answered(process))
            printf("%" PRIu64 " moved, %" PRIu64 " returned; %s sent and %s received off TCP%s", head->moves,
                   head->returns, size_word(head->moved.sent).text, size_word(head->moved.received).text,
                   process->state == STATE_OFF ? "; " : "");
        puts(state_text(process->state));
        if (head->connection_count)
            printf(ROW, "LOCAL", "PEER", "PATH", "DEVICE", "SENT", "RECEIVED", "MOVED", "ZCOPY", "RETURNS", "REASON");
        for_each_connection (connection, process)
            print_connection(connection);
    }
}
