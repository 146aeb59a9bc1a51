#include "cli/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/message.h"
#include "sdp_core/base/off_switch.h"
#include "sdp_core/base/text_file.h"

struct proc_path proc_path(pid_t pid, const char *file)
{
    struct proc_path path;

    snprintf(path.text, sizeof path.text, "/proc/%d/%s", pid, file);
    return path;
}

pid_t proc_next(DIR *folder)
{
    pid_t pid = 0;

    for (struct dirent *entry; folder && !pid && (entry = readdir(folder));)
        pid = (pid_t)strtol(entry->d_name, NULL, 10);
    return pid;
}

static char *find_line(pid_t pid, const char *file, const char *text, bool at_start)
{
    FILE *stream = fopen(proc_path(pid, file).text, "re");
    char *line = NULL;
    size_t size = 0;
    bool found = false;

    if (!stream)
        return NULL;
    while (!found && getline(&line, &size, stream) > 0)
        found = at_start ? !strncmp(line, text, strlen(text)) : strstr(line, text) != NULL;
    fclose(stream);
    if (found)
        return line;
    free(line);
    errno = 0;
    return NULL;
}

char *proc_line(pid_t pid, const char *file, const char *text)
{
    return find_line(pid, file, text, false);
}

char *proc_field(pid_t pid, const char *file, const char *label)
{
    return find_line(pid, file, label, true);
}

char **proc_strings(pid_t pid, const char *file)
{
    FILE *stream = fopen(proc_path(pid, file).text, "re");
    char **strings = NULL;

    for (size_t count = 0;; count++) {
        strings = grow_array((void *)strings, count, sizeof *strings);
        strings[count] = NULL;
        if (!stream || getdelim(&strings[count], &(size_t){0}, '\0', stream) <= 0) {
            free(strings[count]);
            strings[count] = NULL;
            break;
        }
    }
    if (stream)
        fclose(stream);
    return strings;
}

unsigned long proc_status(pid_t pid, const char *name, int base, unsigned long fallback)
{
    char start[32];

    snprintf(start, sizeof start, "%s:\t", name);
    char *line = proc_field(pid, "status", start);
    unsigned long number = line ? strtoul(strrchr(line, '\t'), NULL, base) : fallback;
    free(line);
    return number;
}

int proc_has_library(pid_t pid)
{
    char *line = proc_line(pid, "maps", LIBRARY_IN_MAPS);
    int result = line ? 1 : -errno;

    free(line);
    return result;
}

uint64_t proc_namespace(pid_t pid, const char *kind)
{
    char file[32];
    struct stat status;

    snprintf(file, sizeof file, "ns/%s", kind);
    return stat(proc_path(pid, file).text, &status) ? 0 : status.st_ino;
}

bool proc_namespace_differs(pid_t pid, const char *kind)
{
    uint64_t ours = proc_namespace(getpid(), kind), theirs = proc_namespace(pid, kind);

    return ours && theirs && ours != theirs;
}

/* A socket stays in the namespace where it was made. */
int proc_socket_beside(pid_t pid, int family, int type, int protocol)
{
    if (!proc_namespace_differs(pid, "net"))
        return socket(family, type | SOCK_CLOEXEC, protocol);
    int home = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    int there = open(proc_path(pid, "ns/net").text, O_RDONLY | O_CLOEXEC), fd = -1;
    if (!setns(there, CLONE_NEWNET)) {
        fd = socket(family, type | SOCK_CLOEXEC, protocol);
        if (setns(home, CLONE_NEWNET))
            exit(complain("cannot come back from the network namespace of %d: %s", pid, strerror(errno)));
    }
    close(home);
    close(there);
    return fd;
}

static unsigned first_number(pid_t pid, const char *file, const char *label)
{
    char *line = proc_field(pid, file, label);
    unsigned number = UINT32_MAX;

    if (line)
        sscanf(line + strlen(label), "%u", &number);
    free(line);
    return number;
}

struct owner proc_owner(pid_t pid)
{
    return (struct owner){first_number(pid, "status", "Uid:\t"), first_number(pid, "status", "Gid:\t")};
}

bool proc_is_off(pid_t pid)
{
    return first_number(pid, "limits", "Max file locks") == OFF_LIMIT;
}

void proc_each_descriptor(pid_t pid, void (*visit)(const char *target, void *context), void *context)
{
    DIR *folder = opendir(proc_path(pid, "fd").text);

    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        char target[64] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0)
            visit(target, context);
    }
    closedir(folder);
}

uint64_t proc_socket_inode(pid_t pid, unsigned fd)
{
    char file[32], target[64] = "";
    uint64_t inode = 0;

    snprintf(file, sizeof file, "fd/%u", fd);
    if (readlink(proc_path(pid, file).text, target, sizeof target - 1) > 0)
        sscanf(target, "socket:[%" SCNu64, &inode);
    return inode;
}

void proc_name(pid_t pid, char *name, size_t size)
{
    long length = text_file_read(proc_path(pid, "comm").text, name, size);

    name[length > 0 ? length - 1 : 0] = '\0';
}
