/* Preloaded before AddressSanitizer. Its leak check at exit needs /proc, free descriptors and a thread of its own, and
 * hangs or fails without them, so it is skipped in a process that a case has locked in. */
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int __lsan_is_turned_off(void);

static long filters_at_start;

static int open_status(void)
{
    return (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC);
}

static long count_filters(void)
{
    static const char label[] = "Seccomp_filters:";
    char text[4096] = "";
    int fd = open_status();
    syscall(SYS_read, fd, text, sizeof text - 1);
    syscall(SYS_close, fd);
    const char *line = strstr(text, label);
    return line ? strtol(line + strlen(label), NULL, 10) : 0;
}

__attribute__((constructor)) static void begin(void)
{
    filters_at_start = count_filters();
}

int __lsan_is_turned_off(void)
{
    int first = open_status(), second = open_status();
    bool can_open = first >= 0 && second >= 0;
    syscall(SYS_close, first);
    syscall(SYS_close, second);
    return !can_open || count_filters() != filters_at_start;
}
