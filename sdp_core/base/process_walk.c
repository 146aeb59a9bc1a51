#include "sdp_core/base/process_walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/slice.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/base/text_file.h"

#define TICK (10 * MILLISECOND)
/* The fields of /proc/PID/stat, as proc(5) numbers them. */
enum { STATE_FIELD = 3, FLAGS_FIELD = 9, THREADS_FIELD = 20, START_FIELD = 22 };
enum { KERNEL_THREAD = 0x200000 };

struct process {
    long id;
    bool is_zombie; /* or only its main thread is */
    uint64_t fields[START_FIELD + 1];
};

/* 0 or a negative errno. */
static long read_process(const char *name, struct process *process)
{
    char path[32], text[512];
    snprintf(path, sizeof path, "/proc/%.16s/stat", name);
    long size = text_file_read(path, text, sizeof text);
    char *at = strrchr(text, ')');
    if (!at || strlen(at) < sizeof ") Z")
        return size < 0 ? size : -ESRCH;
    *process = (struct process){.id = strtol(text, NULL, 10), .is_zombie = at[2] == 'Z' || at[2] == 'X'};
    at += strlen(") Z");
    for (int field = STATE_FIELD + 1; field <= START_FIELD; field++)
        process->fields[field] = strtoull(at, &at, 10);
    return 0;
}

uint64_t process_ticks_now(void)
{
    struct timespec now = {0};
    clock_reader(CLOCK_BOOTTIME, &now);
    return clock_span(now.tv_sec, now.tv_nsec) / TICK;
}

uint64_t process_own_start(void)
{
    struct process self = {0};
    return read_process("self", &self) ? 0 : self.fields[START_FIELD];
}

static bool has_gone(long error)
{
    return error == -ENOENT || error == -ESRCH;
}

static void note_unknown(struct process_walk *walk, uint64_t start)
{
    walk->all_known_from = most(walk->all_known_from, start == NEVER ? NEVER : start + 1);
}

static bool open_folder(struct folder *folder, const char *path, long *error)
{
    *error = SYS(openat, AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    folder->at = folder->size = 0;
    return own_fd_adopt(&folder->fd, *error);
}

/* The next entry that is a number, as getdents64 returns. */
static long read_number(struct folder *folder, const char **name)
{
    do {
        if (folder->at >= folder->size) {
            folder->at = 0;
            if ((folder->size = SYS(getdents64, folder->fd, folder->entries, sizeof folder->entries)) <= 0)
                return folder->size;
        }
        const char *entry = folder->entries + folder->at;
        *name = entry + offsetof(struct dirent64, d_name);
        folder->at += ((const struct dirent64 *)(const void *)entry)->d_reclen;
    } while (**name < '0' || **name > '9');
    return 1;
}

static void enter_process(struct process_walk *walk, const char *name)
{
    struct process process = {0};
    char path[32];
    long error = read_process(name, &process);
    if (error && !has_gone(error))
        note_unknown(walk, NEVER);
    walk->start = process.fields[START_FIELD];
    if (error || process.id == walk->self || walk->start < walk->since || process.fields[FLAGS_FIELD] & KERNEL_THREAD)
        return;
    snprintf(path, sizeof path, "/proc/%.16s/fd", name);
    if (process.is_zombie ? process.fields[THREADS_FIELD] > 1
                          : !open_folder(&walk->descriptors, path, &error) && !has_gone(error))
        note_unknown(walk, walk->start);
}

static void visit_descriptor(struct process_walk *walk)
{
    static const char prefix[] = "socket:[";
    const char *name = NULL;
    char target[32] = "";
    long size = read_number(&walk->descriptors, &name);
    long result = size > 0 ? SYS(readlinkat, walk->descriptors.fd, name, target, sizeof target - 1) : size;
    if (result < 0 && !has_gone(result))
        note_unknown(walk, walk->start);
    if (!strncmp(target, prefix, strlen(prefix)))
        walk->visit(strtoull(target + strlen(prefix), NULL, 10));
    if (size <= 0)
        own_fd_close(&walk->descriptors.fd);
}

/* With hidepid, /proc leaves out the processes of other users, such as the first. */
static bool open_processes(struct process_walk *walk)
{
    struct process self = {0}, first;
    long error;
    if (read_process("1", &first) || read_process("self", &self) || !open_folder(&walk->processes, "/proc", &error))
        return false;
    walk->self = self.id;
    return true;
}

void process_walk_begin(struct process_walk *walk, uint64_t since, void (*visit)(uint64_t inode))
{
    *walk = (struct process_walk){.since = since, .visit = visit, .processes.fd = -1, .descriptors.fd = -1};
}

bool process_walk_on(struct process_walk *walk)
{
    const char *name = NULL;
    long size = walk->processes.fd >= 0 || open_processes(walk) ? 1 : -1;
    for (uint64_t until = clock_now() + SLICE_TIME; size > 0 && clock_now() < until;) {
        if (walk->descriptors.fd >= 0)
            visit_descriptor(walk);
        else if ((size = read_number(&walk->processes, &name)) > 0)
            enter_process(walk, name);
    }
    if (size < 0)
        note_unknown(walk, NEVER);
    if (size <= 0)
        process_walk_end(walk);
    return size > 0;
}

void process_walk_end(struct process_walk *walk)
{
    own_fd_close(&walk->descriptors.fd);
    own_fd_close(&walk->processes.fd);
}
