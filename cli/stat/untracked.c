/* The library cannot report a socket that it has not seen being made, such as inetd's. /proc shows it. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/inspect/memory.h"
#include "cli/inspect/tcp_table.h"
#include "cli/message.h"
#include "cli/proc.h"
#include "cli/stat/stat.h"

/* For the library to enter a socket that `accept` has only just returned. */
enum { SETTLING_US = 20000 };

struct held_socket {
    uint64_t inode;
    unsigned fd;
};

struct sockets {
    struct held_socket *items;
    size_t count;
};

static void add(struct sockets *sockets, uint64_t inode, unsigned fd)
{
    sockets->items = grow_array(sockets->items, sockets->count, sizeof *sockets->items);
    sockets->items[sockets->count++] = (struct held_socket){inode, fd};
}

static int by_inode(const void *one, const void *other)
{
    const struct held_socket *a = one, *b = other;

    return (a->inode > b->inode) - (a->inode < b->inode);
}

static void sort(struct sockets *sockets)
{
    if (sockets->count)
        qsort(sockets->items, sockets->count, sizeof *sockets->items, by_inode);
}

static bool has(const struct sockets *sorted, uint64_t inode)
{
    struct held_socket key = {.inode = inode};

    return sorted->count && bsearch(&key, sorted->items, sorted->count, sizeof key, by_inode);
}

static struct sockets find_unlisted(pid_t pid, const struct sockets *listed)
{
    struct sockets found = {0};
    DIR *folder = opendir(proc_path(pid, "fd").text);

    if (!folder)
        return found;
    for (struct dirent *entry; (entry = readdir(folder));) {
        unsigned fd = (unsigned)strtoul(entry->d_name, NULL, 10);
        uint64_t inode = *entry->d_name == '.' ? 0 : proc_socket_inode(pid, fd);
        const struct tcp_row *row = inode && !has(listed, inode) ? tcp_table_find(pid, inode) : NULL;
        if (row && address_port(&row->peer))
            add(&found, inode, fd);
    }
    closedir(folder);
    sort(&found);
    return found;
}

static void add_connection(struct process *process, const struct tcp_row *row)
{
    bool is_server = tcp_table_has_listener(address_port(&row->local));
    struct status_connection record = {.local = row->local,
                                       .peer = row->peer,
                                       .is_server = is_server,
                                       .inode = row->inode,
                                       .tcp_sent = row->written - (row->written && !is_server), /* the SYN counts 1 */
                                       .tcp_received = row->read};
    uint32_t *count = &process->head.connection_count;

    snprintf(record.reason, sizeof record.reason, "%s", reason_code(REASON_UNTRACKED));
    /* An answer's array is not one of grow_array's. */
    struct status_connection *grown = reallocarray(process->connections, *count + 1, sizeof record);
    if (!grown)
        return;
    process->connections = grown;
    grown[(*count)++] = record;
}

static void add_untracked(struct process *process, const struct sockets *unlisted)
{
    struct memory memory;
    uint64_t last = 0;

    if (!unlisted->count || memory_open(&memory, process->pid, O_RDONLY) != STATE_ON)
        return;
    for (const struct held_socket *each = unlisted->items; each != unlisted->items + unlisted->count; each++) {
        const struct tcp_row *row = tcp_table_find(process->pid, each->inode);
        /* The inode last: the library also lacks a socket that has been closed meanwhile. */
        if (row && each->inode != last && memory_lacks_descriptor(&memory, each->fd) &&
            proc_socket_inode(process->pid, each->fd) == each->inode) {
            add_connection(process, row);
            last = each->inode;
        }
    }
    close(memory.fd);
}

void survey_add_untracked(struct survey *survey)
{
    struct sockets listed = {0}, *unlisted = calloc(survey->count + 1, sizeof *unlisted);
    size_t total = 0;

    if (!unlisted)
        return;
    for_each_process (process, survey)
        for_each_connection (c, process)
            add(&listed, c->inode, 0);
    sort(&listed);
    for (size_t i = 0; i < survey->count; i++) {
        if (process_answered(&survey->processes[i]))
            unlisted[i] = find_unlisted(survey->processes[i].pid, &listed);
        total += unlisted[i].count;
    }
    if (total)
        usleep(SETTLING_US);
    for (size_t i = 0; i < survey->count; i++) {
        add_untracked(&survey->processes[i], &unlisted[i]);
        free(unlisted[i].items);
    }
    free(unlisted);
    free(listed.items);
}
