#include "cli/inspect/memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/inspect/tcp_table.h"
#include "cli/message.h"
#include "cli/proc.h"
#include "common/input/environment.h"

enum { MOST_LIBRARY_DATA = 1 << 20, MOST_DESCRIPTORS = 1 << 24 };

static bool find_in(int fd, uint64_t start, uint64_t end, const char *mark, void *copy, size_t size)
{
    static char data[MOST_LIBRARY_DATA];
    ssize_t got = pread(fd, data, least(end - start, sizeof data), (off_t)start);
    const char *found = got > 0 ? memmem(data, (size_t)got, mark, strlen(mark) + 1) : NULL;

    return found && pread(fd, copy, size, (off_t)start + (found - data)) == (ssize_t)size;
}

static bool find(pid_t pid, int fd, const char *mark, void *copy, size_t size)
{
    FILE *maps = fopen(proc_path(pid, "maps").text, "re");
    char line[2 * PATH_MAX], access[5];
    uint64_t start, end;
    bool found = false;

    while (maps && !found && fgets(line, sizeof line, maps))
        found = strstr(line, LIBRARY_IN_MAPS) &&
                sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s", &start, &end, access) == 3 && access[1] == 'w' &&
                find_in(fd, start, end, mark, copy, size);
    if (maps)
        fclose(maps);
    return found;
}

bool memory_find(pid_t pid, const char *mark, void *copy, size_t size)
{
    int fd = open(proc_path(pid, "mem").text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool found = find(pid, fd, mark, copy, size);
    close(fd);
    return found;
}

enum process_state memory_open(struct memory *memory, pid_t pid, int access)
{
    struct memory_index *index = &memory->index;

    memory->fd = open(proc_path(pid, "mem").text, access | O_CLOEXEC);
    if (memory->fd < 0)
        return STATE_FORBIDDEN;
    if (find(pid, memory->fd, MEMORY_INDEX_MARK, index, sizeof *index) &&
        !strncmp(index->release, SDP_VERSION, sizeof index->release) &&
        index->connection_size == sizeof(struct connection))
        return STATE_ON;
    /* A process that has ended, or run another program, has no memory behind this descriptor: reads give 0. */
    bool has_memory = pread(memory->fd, &(char){0}, 1, 0) != 0;
    close(memory->fd);
    return has_memory ? STATE_OTHER_VERSION : STATE_FORBIDDEN;
}

bool memory_read(const struct memory *memory, const volatile void *address, void *bytes, size_t size)
{
    return pread(memory->fd, bytes, size, (off_t)(uintptr_t)address) == (ssize_t)size;
}

bool memory_write(const struct memory *memory, void *address, const void *bytes, size_t size)
{
    return pwrite(memory->fd, bytes, size, (off_t)(uintptr_t)address) == (ssize_t)size;
}

static void name_reason(char code[24], enum reason reason)
{
    snprintf(code, 24, "%s", (unsigned)reason < REASON_COUNT ? reason_code(reason) : "unknown");
}

/* The process has not looked at its orders since the connection's last attempt. */
static enum reason under_orders(const struct connection *c, uint64_t inode, const struct process *process,
                                const uint64_t *sockets_off)
{
    bool is_off = process->state == STATE_OFF;

    for (size_t i = 0; i < MOST_SOCKETS_OFF && sockets_off[i]; i++)
        is_off |= sockets_off[i] == inode;
    if (is_off && !c->tcp_only)
        return REASON_OFF;
    return c->reason == REASON_OFF ? REASON_NOT_BUSY : c->reason;
}

/* Most connections never learn their addresses or count their bytes, so those are the kernel's. */
static struct status_connection describe(const struct memory *memory, const struct connection *c, uint64_t inode,
                                         enum reason reason, pid_t pid)
{
    const struct rendezvous *r = &c->stream.rendezvous;
    const struct tcp_row *row = tcp_table_find(pid, inode);
    struct status_connection record = {.local = row ? row->local : r->local,
                                       .peer = row ? row->peer : r->peer,
                                       .is_server = r->role == ROLE_SERVER,
                                       .returns = c->stats.returns,
                                       .inode = inode,
                                       .moved = c->stats.ended,
                                       .tcp_sent = c->stream.out.tcp_bytes,
                                       .tcp_received = c->stream.in.tcp_bytes};

    if (row && row->written)
        record.tcp_sent = row->written - !record.is_server; /* the SYN counts 1 */
    if (row)
        record.tcp_received = row->read;
    name_reason(record.reason, reason);
    if (reason == REASON_DECLINED)
        name_reason(record.peer_reason, c->peer_reason);
    else if (c->stream.particulars.reason == reason)
        memory_read(memory, c->stream.particulars.text, record.particulars, sizeof record.particulars - 1);
    if (reason == REASON_KERNEL_FAMILY && (unsigned)c->family.transport < TRANSPORT_COUNT)
        snprintf(record.path, sizeof record.path, "%s", transport_names[c->family.transport]);
    return record;
}

bool memory_lacks_descriptor(const struct memory *memory, unsigned fd)
{
    unsigned size = 0, own = 0;
    void **slots = NULL, *slot = NULL;

    if (!memory_read(memory, memory->index.own_fd_lowest, &own, sizeof own) || fd >= own ||
        !memory_read(memory, memory->index.table_size, &size, sizeof size))
        return false;
    return fd >= size || (memory_read(memory, memory->index.table_slots, (void *)&slots, sizeof slots) &&
                          memory_read(memory, (void *)(slots + fd), (void *)&slot, sizeof slot) && !slot);
}

/* The process runs on meanwhile. Its connections are never unmapped, so the worst is a row that is out of date. */
static void read_connections(const struct memory *memory, struct process *process)
{
    static struct connection c;
    uint64_t sockets_off[MOST_SOCKETS_OFF] = {0};
    unsigned size = 0;
    void *slots_at = NULL;

    memory_read(memory, memory->index.mailbox->sockets_off, sockets_off, sizeof sockets_off);
    memory_read(memory, memory->index.table_size, &size, sizeof size);
    memory_read(memory, memory->index.table_slots, (void *)&slots_at, sizeof slots_at);
    void **slots = size && size <= MOST_DESCRIPTORS ? (void **)calloc(size, sizeof *slots) : NULL;
    if (slots)
        memory_read(memory, slots_at, (void *)slots, size * sizeof *slots);
    for (unsigned fd = 0; slots && fd < size; fd++) {
        if (!slots[fd] || !memory_read(memory, slots[fd], &c, sizeof c) || c.stream.fd != (int)fd ||
            !*(const uint8_t *)&c.stream.connected || c.mode == MODE_FOREIGN)
            continue;
        uint64_t inode = proc_socket_inode(process->pid, fd);
        if (!inode)
            continue;
        enum reason reason = under_orders(&c, inode, process, sockets_off);
        uint32_t *count = &process->head.connection_count;
        process->connections = grow_array(process->connections, *count, sizeof *process->connections);
        process->connections[(*count)++] = describe(memory, &c, inode, reason, process->pid);
    }
    free((void *)slots);
}

void memory_report(struct process *process)
{
    static struct startup startup;
    struct status_head *head = &process->head;
    struct memory memory;
    struct process_stats stats = {0};
    struct shared_totals shared = {0};
    enum process_state state = memory_open(&memory, process->pid, O_RDONLY);

    if (state == STATE_OTHER_VERSION)
        process->state = state;
    if (state != STATE_ON)
        return;
    if (find(process->pid, memory.fd, STARTUP_MARK, &startup, sizeof startup) && *startup.program)
        snprintf(head->program, sizeof head->program, "%.63s", startup.program);
    memory_read(&memory, memory.index.stats, &stats, sizeof stats);
    head->moves = stats.moves;
    head->returns = stats.returns;
    head->moved = stats.ended;
    if (memory_read(&memory, memory.index.totals, &shared, sizeof shared) && shared.id &&
        memory_read(&memory, shared.counts, &head->totals, sizeof head->totals))
        head->totals_id = shared.id;
    read_connections(&memory, process);
    process->asked_at = clock_now();
    close(memory.fd);
}
