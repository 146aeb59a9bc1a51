#include "cli/key_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/message.h"
#include "common/keys/key.h"

/* A failure shows when the file is opened. */
static void make_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

static bool write_key(int fd)
{
    uint8_t key[KEY_SIZE];
    char digits[2 * KEY_SIZE + 1];

    if (getentropy(key, sizeof key) != 0)
        return false;
    for (size_t i = 0; i < sizeof key; i++)
        sprintf(digits + 2 * i, "%02x", key[i]);
    return dprintf(fd, "%s\n", digits) > 0 && fsync(fd) == 0;
}

/* link is atomic on NFS and never replaces. But if its answer is lost, the retry fails: the count of links tells. */
static enum key_file_outcome publish(const char *draft, const char *path)
{
    struct stat status;

    if (link(draft, path) == 0)
        return KEY_FILE_CREATED;
    int cause = errno;
    if (stat(draft, &status) == 0 && status.st_nlink == 2)
        return KEY_FILE_CREATED;
    errno = cause;
    return cause == EEXIST ? KEY_FILE_EXISTED : KEY_FILE_FAILED;
}

enum key_file_outcome key_file_create(const char *path)
{
    if (access(path, F_OK) == 0)
        return KEY_FILE_EXISTED;

    char *draft = format_text("%s.XXXXXX", path);
    make_folders(draft);
    int fd = mkostemp(draft, O_CLOEXEC);
    enum key_file_outcome outcome = fd >= 0 && write_key(fd) ? publish(draft, path) : KEY_FILE_FAILED;
    int cause = errno;
    if (fd >= 0) {
        close(fd);
        unlink(draft);
    }
    free(draft);
    errno = cause;
    return outcome;
}
