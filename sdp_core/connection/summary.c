#include "sdp_core/connection/summary.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/input/environment.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/connection/summary_link.h"

static struct summary *summary;
static bool is_linked;
static size_t unsent_from = SUMMARY_CAPACITY, unsent_to; /* the entries that this process has to send lie in there */

/* On another host, or after the command has ended, the path names some other file, which must not even be opened. */
static bool names_the_table(const char *value, const char *path)
{
    char expected[128], target[sizeof expected] = "";
    snprintf(expected, sizeof expected, "/memfd:" SUMMARY_NAME_PREFIX "%.*s (deleted)", (int)(path - value), value);
    SYS(readlinkat, AT_FDCWD, path, target, sizeof target - 1);
    return !strcmp(target, expected);
}

static long map_commands_table(void)
{
    const char *value = environment_get(SUMMARY_VARIABLE), *path = value ? strchr(value, '/') : NULL;
    long fd = path && names_the_table(value, path) ? SYS(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC) : -1;
    if (fd < 0)
        return fd;
    struct stat status = {0};
    SYS(fstat, fd, &status);
    long address = status.st_size == sizeof *summary
                       ? SYS(mmap, NULL, sizeof *summary, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                       : -EINVAL;
    SYS(close, fd);
    return address;
}

void summary_open(void)
{
    long address = map_commands_table();
    control_lock();
    is_linked = address < 0 && summary_link_open();
    control_unlock();
    if (is_linked)
        address =
            SYS(mmap, NULL, sizeof *summary, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address < 0)
        return;
    SYS(madvise, address, sizeof *summary, MADV_DONTDUMP);
    summary = (struct summary *)address;
}

struct summary_entry *summary_new_entry(void)
{
    uint64_t index = summary ? summary->count++ : SUMMARY_CAPACITY;
    if (index >= SUMMARY_CAPACITY)
        return NULL;
    struct summary_entry *entry = &summary->entries[index];
    snprintf(entry->program, sizeof entry->program, "%s", environment_program());
    return entry;
}

static void send_unsent(bool may_wait)
{
    for (; unsent_from < unsent_to; unsent_from++) {
        struct summary_entry *entry = &summary->entries[unsent_from];
        if (!entry->is_unsent)
            continue;
        if (!summary_link_has_room(may_wait))
            return;
        entry->is_unsent = false;
        summary_link_send(&(struct summary_record){unsent_from, *entry});
    }
    unsent_from = SUMMARY_CAPACITY;
    unsent_to = 0;
}

void summary_publish(struct summary_entry *entry)
{
    if (!is_linked)
        return;
    size_t index = (size_t)(entry - summary->entries);
    entry->is_unsent = true;
    unsent_from = least(unsent_from, index);
    unsent_to = most(unsent_to, index + 1);
    send_unsent(false);
}

void summary_flush(void)
{
    send_unsent(true);
}
