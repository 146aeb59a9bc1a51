#include "cli/netstat/holders.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cli/message.h"
#include "cli/proc.h"
#include "cli/stat/stat.h"

static struct holder *holders;
static size_t count;

static void add(struct holder holder)
{
    holders = grow_array(holders, count, sizeof holder);
    holders[count++] = holder;
}

static void add_socket(const char *target, void *context)
{
    struct holder holder = *(struct holder *)context;

    if (sscanf(target, "socket:[%" SCNu64 "]", &holder.inode) == 1)
        add(holder);
}

static int by_inode(const void *one, const void *other)
{
    const struct holder *a = one, *b = other;

    return (a->inode > b->inode) - (a->inode < b->inode);
}

/* Of the holders of one socket, the one that knows most comes first. */
static int by_inode_and_knowledge(const void *one, const void *other)
{
    const struct holder *a = one, *b = other;

    return by_inode(a, b) ?: b->has_moved - a->has_moved ?: b->may_move - a->may_move ?: a->pid - b->pid;
}

void holders_gather(bool everyone)
{
    struct survey survey = inspect_all(false);
    DIR *folder = everyone ? opendir("/proc") : NULL;
    size_t kept = 0;

    count = 0;
    add((struct holder){0}); /* sockets that nobody holds have inode 0 */
    for_each_process (process, &survey) {
        proc_each_descriptor(process->pid, add_socket,
                             &(struct holder){.pid = process->pid, .may_move = process->state != STATE_OFF});
        for_each_connection (c, process)
            if (*c->path && c->inode)
                add((struct holder){c->inode, process->pid, true, true, c->unread, c->unacknowledged});
    }
    survey_free(&survey);
    for (pid_t pid; (pid = proc_next(folder));)
        proc_each_descriptor(pid, add_socket, &(struct holder){.pid = pid});
    if (folder)
        closedir(folder);
    qsort(holders, count, sizeof *holders, by_inode_and_knowledge);
    for (size_t i = 1; i < count; i++)
        if (by_inode(&holders[kept], &holders[i]))
            holders[++kept] = holders[i];
    count = kept + 1;
}

struct holder holder_of(uint64_t inode)
{
    const struct holder *found = bsearch(&(struct holder){.inode = inode}, holders, count, sizeof *holders, by_inode);

    return found ? *found : (struct holder){0};
}
