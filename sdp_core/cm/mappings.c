#include "sdp_core/cm/mappings.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/sys.h"

#define DEVICE_PATH "/dev/infiniband/uverbs"

enum { MAX_LISTED = 256, READ_SIZE = 1024, LONGEST_LINE = 160 };

struct mapping_list {
    unsigned count;
    uintptr_t starts[MAX_LISTED];
};

static struct mapping_list earlier, kept;

static void add(struct mapping_list *list, uintptr_t start)
{
    if (list->count < MAX_LISTED)
        list->starts[list->count++] = start;
}

static bool contains(const struct mapping_list *list, uintptr_t start)
{
    for (unsigned i = 0; i < list->count; i++)
        if (list->starts[i] == start)
            return true;
    return false;
}

/* Allocates nothing, as a child of a threaded program must not. */
static void for_each_device_mapping(void (*visit)(uintptr_t start, size_t size))
{
    long fd = SYS(openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    char text[READ_SIZE] = "", line[LONGEST_LINE];
    size_t length = 0;
    for (long count; (count = SYS(read, fd, text, sizeof text)) > 0;) {
        for (long i = 0; i < count; i++) {
            if (text[i] != '\n') {
                line[length] = text[i];
                length += length < sizeof line - 1;
                continue;
            }
            line[length] = '\0';
            length = 0;
            char *dash;
            uintptr_t start = strtoul(line, &dash, 16);
            if (strstr(line, " " DEVICE_PATH))
                visit(start, strtoul(dash + 1, NULL, 16) - start);
        }
    }
    SYS(close, fd);
}

static void note_earlier(uintptr_t start, size_t size)
{
    (void)size;
    add(&earlier, start);
}

static void keep_if_new(uintptr_t start, size_t size)
{
    (void)size;
    if (!contains(&earlier, start))
        add(&kept, start);
}

void mappings_keep_from(void (*open_contexts)(void *), void *argument)
{
    earlier.count = 0;
    for_each_device_mapping(note_earlier);
    open_contexts(argument);
    for_each_device_mapping(keep_if_new);
}

static bool is_programs_device(long folder, const char *number)
{
    char target[sizeof DEVICE_PATH] = "";
    SYS(readlinkat, folder, number, target, sizeof target - 1);
    return !strcmp(target, DEVICE_PATH) && !own_fd_is((int)strtol(number, NULL, 10));
}

static bool program_has_device(void)
{
    long folder = SYS(openat, AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return true;
    _Alignas(struct dirent64) char entries[READ_SIZE] = "";
    bool found = false;
    for (long size; !found && (size = SYS(getdents64, folder, entries, sizeof entries)) > 0;) {
        for (long at = 0; !found && at < size;) {
            const struct dirent64 *entry = (void *)(entries + at);
            found = is_programs_device(folder, entry->d_name);
            at += entry->d_reclen;
        }
    }
    SYS(close, folder);
    return found;
}

/* Blank pages take its place, so that a provider which still has the address finds nothing else there. */
static void drop(uintptr_t start, size_t size)
{
    if (!contains(&kept, start))
        SYS(mmap, start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
}

void mappings_drop(void)
{
    if (!program_has_device())
        for_each_device_mapping(drop);
}
