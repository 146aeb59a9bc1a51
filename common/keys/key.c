#include "common/keys/key.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/input/environment.h"
#include "common/input/text.h"

bool key_personal_path(char path[PATH_MAX])
{
    const char *home = environment_get("HOME");

    return home && *home && snprintf(path, PATH_MAX, "%s/.config/libsdp/key", home) < PATH_MAX;
}

static int open_key(const char *path)
{
    return (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

/* The system's key is for whomever root lets read it. Root may share another one with a group. */
static bool is_safe(const struct stat *status, const char *path, bool personal, struct report *report)
{
    mode_t may_not_read = !personal && status->st_uid == 0 ? S_IROTH : S_IRGRP | S_IROTH;

    if (status->st_uid != geteuid() && status->st_uid != 0)
        return report_error(report, "the key belongs to user %u; chown it to this user or to root", status->st_uid);
    if (status->st_mode & (S_IWGRP | S_IWOTH))
        return report_error(report, "others can write the key; run chmod go-w on it, and consider a new key");
    if (strcmp(path, SYSTEM_KEY_FILE) != 0 && (status->st_mode & may_not_read))
        return report_error(report, "others can read the key; run chmod 600 on it, and consider a new key");
    return true;
}

static bool parse(char *text, struct keys *keys, struct report *report)
{
    for (const char *line; (line = text_next_line(&text, report)); keys->count++) {
        if (keys->count == KEYS_MAX)
            return report_error(report, "more than %d keys; keep the current one and one other", KEYS_MAX);
        if (strlen(line) != (size_t)2 * KEY_SIZE || !text_from_hex(line, keys->key[keys->count], KEY_SIZE))
            return report_error(report, "a key is %d hexadecimal digits; `sdp keygen` makes one", 2 * KEY_SIZE);
    }
    report->line = 0;
    return keys->count || report_error(report, "the file holds no key; remove it and run `sdp keygen`");
}

static enum key_status read_keys(int fd, bool personal, struct keys *keys, struct report *report)
{
    struct stat status;

    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) {
        report_error(report, "the key is not a regular file");
        return KEY_INVALID;
    }
    if (!is_safe(&status, keys->path, personal, report))
        return KEY_UNSAFE;
    char *text = text_read(fd, report);
    if (!text)
        return KEY_INVALID;
    size_t length = strlen(text);
    bool valid = parse(text, keys, report);
    explicit_bzero(text, length);
    free(text);
    return valid ? KEY_LOADED : KEY_INVALID;
}

enum key_status keys_load(const char *key_file, struct keys *keys)
{
    int saved_errno = errno;
    struct report report = {.source = keys->path};
    enum key_status status;
    char personal_path[PATH_MAX];

    *keys = (struct keys){0};
    snprintf(keys->path, sizeof keys->path, "%s", key_file ?: SYSTEM_KEY_FILE);
    int fd = open_key(keys->path);
    bool personal = fd < 0 && !key_file && key_personal_path(personal_path);
    if (personal)
        fd = open_key(strcpy(keys->path, personal_path));

    if (fd >= 0) {
        status = read_keys(fd, personal, keys, &report);
        syscall(SYS_close, fd);
    } else {
        status = errno == ENOENT ? KEY_MISSING : KEY_INVALID;
        report_error(&report, "cannot open the key: %s; " NO_KEY_REMEDY, strerror(errno));
    }
    if (status != KEY_LOADED)
        keys->count = 0;
    memcpy(keys->remedy, report.first_error, sizeof keys->remedy);
    errno = saved_errno;
    return status;
}
