#include "common/input/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

static size_t starts_with(const char *at, const char *end, const char *prefix)
{
    size_t length = strlen(prefix);

    return (size_t)(end - at) >= length && memcmp(at, prefix, length) == 0 ? length : 0;
}

static bool is_text(const char *bytes, size_t size, struct report *report)
{
    if (size > TEXT_MAX_SIZE)
        return report_error(report, "the file is larger than the limit of %d MiB", TEXT_MAX_SIZE >> 20);
    if (starts_with(bytes, bytes + size, "\xff\xfe") || starts_with(bytes, bytes + size, "\xfe\xff"))
        return report_error(report, "the file is saved as UTF-16 (\"Unicode\"); save it as UTF-8");
    if (memchr(bytes, '\0', size))
        return report_error(report, "the file holds a zero byte, so it is binary or UTF-16; save it as UTF-8 text");
    return true;
}

char *text_clean(const char *bytes, size_t size, struct report *report)
{
    static const struct {
        const char *saved;
        char clean;
    } spellings[] = {{"\r\r\n", '\n'}, {"\r\n", '\n'},        {"\r", '\n'},          {"\t", ' '},
                     {"\f", ' '},      {NO_BREAK_SPACE, ' '}, {BYTE_ORDER_MARK, ' '}};

    if (!is_text(bytes, size, report))
        return NULL;
    char *text = malloc(size + sizeof "\n"), *out = text;
    if (!text) {
        report_error(report, "out of memory");
        return NULL;
    }
    for (const char *at = bytes, *end = bytes + size; at < end; out++) {
        size_t length = 0;
        *out = *at;
        for (size_t i = 0; (*at < ' ' || *at > '~') && !length && i < COUNT_OF(spellings); i++) {
            length = starts_with(at, end, spellings[i].saved);
            if (length)
                *out = spellings[i].clean;
        }
        at += length ? length : 1;
    }
    if (out == text || out[-1] != '\n')
        *out++ = '\n';
    *out = '\0';
    return text;
}

char *text_read(int fd, struct report *report)
{
    char *bytes = NULL, *text = NULL;
    size_t size = 0, capacity = 0;
    long got = 1;

    while (got > 0 && size <= TEXT_MAX_SIZE) {
        if (size == capacity) {
            capacity = 2 * capacity + 4096;
            char *larger = realloc(bytes, capacity);
            if (!larger) {
                got = -1;
                break;
            }
            bytes = larger;
        }
        got = syscall(SYS_read, fd, bytes + size, capacity - size);
        size += got > 0 ? (size_t)got : 0;
    }
    if (got < 0)
        report_error(report, "cannot read: %s", strerror(errno));
    else
        text = text_clean(bytes, size, report);
    if (bytes)
        explicit_bzero(bytes, size); /* it may be a key */
    free(bytes);
    return text;
}

/* A shell's pipe has its writer. A FIFO in a folder may never get one. */
static bool prepare_to_wait(int fd, const struct stat *status)
{
    struct statfs filesystem;

    if (S_ISFIFO(status->st_mode) && (fstatfs(fd, &filesystem) != 0 || filesystem.f_type != PIPEFS_MAGIC))
        return false;
    return syscall(SYS_fcntl, fd, F_SETFL, 0) == 0;
}

char *text_read_file(const char *root, const char *path, bool may_wait, struct report *report)
{
    char whole[PATH_MAX], *text = NULL;
    struct stat status;
    int fd = -1;

    errno = ENAMETOOLONG;
    if (snprintf(whole, sizeof whole, "%s%s", *path == '/' ? root : "", path) < (int)sizeof whole)
        fd = (int)syscall(SYS_openat, AT_FDCWD, whole, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0) {
        report_error(report, "cannot open: %s", strerror(errno));
        return NULL;
    }
    if (fstat(fd, &status) == 0 && (S_ISREG(status.st_mode) || (may_wait && prepare_to_wait(fd, &status))))
        text = text_read(fd, report);
    else
        report_error(report, "not a regular file");
    syscall(SYS_close, fd);
    return text;
}

char *text_trim(char *text)
{
    text += strspn(text, " \t\r\n");
    for (char *end = text + strlen(text); end > text && strchr(" \t\r\n", end[-1]); end--)
        end[-1] = '\0';
    return text;
}

char *text_next_line(char **text, struct report *report)
{
    while (*text && **text) {
        char *line = strsep(text, "\n");
        report->line++;
        *strchrnul(line, '#') = '\0';
        line = text_trim(line);
        if (*line)
            return line;
    }
    return NULL;
}

static int lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool text_same(const char *one, const char *other)
{
    for (; lower(*one) == lower(*other); one++, other++)
        if (!*one)
            return true;
    return false;
}

bool text_from_hex(const char *digits, unsigned char *bytes, size_t size)
{
    if (strspn(digits, "0123456789abcdefABCDEF") < 2 * size)
        return false;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (unsigned char)strtoul((char[]){digits[2 * i], digits[2 * i + 1], '\0'}, NULL, 16);
    return true;
}
