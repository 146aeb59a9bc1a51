#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/run/run.h"

bool locate_command(const char *command, char path[PATH_MAX], struct stat *status)
{
    const char *folder = strchr(command, '/') ? "" : getenv("PATH") ?: "/bin:/usr/bin";

    for (;; folder++) {
        int length = (int)strcspn(folder, ":");
        snprintf(path, PATH_MAX, "%.*s%s%s", length, folder, length ? "/" : "", command);
        if (stat(path, status) == 0 && S_ISREG(status->st_mode) && access(path, X_OK) == 0)
            return true;
        folder += length;
        if (!*folder)
            return false;
    }
}

static const char *elf_obstacle(int fd)
{
    ElfW(Ehdr) header;
    ElfW(Phdr) segment;

    if (pread(fd, &header, sizeof header, 0) != sizeof header || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return NULL;
    if (header.e_phentsize != sizeof segment)
        return "is built for another word size";
    for (unsigned i = 0; i < header.e_phnum; i++)
        if (pread(fd, &segment, sizeof segment, (off_t)(header.e_phoff + i * sizeof segment)) == sizeof segment &&
            segment.p_type == PT_INTERP)
            return NULL;
    return "is statically linked";
}

static const char *find_obstacle(const char *path, const struct stat *status)
{
    if ((status->st_mode & S_ISUID) && status->st_uid != getuid())
        return "is setuid";
    if ((status->st_mode & S_ISGID) && status->st_gid != getgid())
        return "is setgid";
    if (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0)
        return "has file capabilities";

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    const char *obstacle = elf_obstacle(fd);
    close(fd);
    return obstacle;
}

void warn_if_out_of_reach(const char *command)
{
    char path[PATH_MAX];
    struct stat status;
    const char *obstacle = locate_command(command, path, &status) ? find_obstacle(path, &status) : NULL;

    if (obstacle)
        complain("warning: %s %s, so it will not load the library and stays on TCP", path, obstacle);
}
