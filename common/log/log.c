/* No descriptor outlives a line. System calls are made raw: libc's names are cancellation points, and wrapped. */
#include "common/log/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#include "common/input/environment.h"
#include "common/input/text.h"

enum { LINE_SIZE = 1536, PREFIX_SIZE = 128 };
enum sink { TO_STDERR, TO_SYSLOG, TO_FILE, TO_OLD_FILE };

static atomic_uint min_level = LOG_AT_ERROR;
static _Atomic enum sink sink = TO_STDERR;
static char path[PATH_MAX]; /* written before `sink` */

void log_configure(unsigned level, const char *destination)
{
    min_level = level;
    if (!destination || text_same(destination, "stderr"))
        return;
    if (text_same(destination, "syslog")) {
        sink = TO_SYSLOG;
    } else if (text_starts(destination, OLD_LOG_FILE_PREFIX)) {
        snprintf(path, sizeof path, "%s", destination + strlen(OLD_LOG_FILE_PREFIX));
        sink = TO_OLD_FILE;
    } else {
        /* The program may change its folder later. */
        size_t length = *destination != '/' && getcwd(path, sizeof path) ? strlen(path) : 0;
        snprintf(path + length, sizeof path - length, "%s%s", length ? "/" : "", destination);
        sink = TO_FILE;
    }
}

bool log_wanted(enum log_level level)
{
    return level >= atomic_load_explicit(&min_level, memory_order_relaxed);
}

/* A closed pipe or a limit on file size must not kill the program. */
static bool write_without_signal(int fd, const char *line, size_t length)
{
    sigset_t fatal, before, pending;

    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &before);
    sigpending(&pending);
    bool written = syscall(SYS_write, fd, line, length) >= 0;
    int raised = errno == EPIPE ? SIGPIPE : SIGXFSZ;
    if (!written && (errno == EPIPE || errno == EFBIG) && !sigismember(&pending, raised)) {
        sigemptyset(&fatal);
        sigaddset(&fatal, raised);
        syscall(SYS_rt_sigtimedwait, &fatal, NULL, &(struct timespec){0}, _NSIG / CHAR_BIT);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return written;
}

/* Under inetd, descriptor 2 is the connection itself. */
static bool stderr_is_network(void)
{
    int family;
    socklen_t size = sizeof family;

    return syscall(SYS_getsockopt, STDERR_FILENO, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0 && family != AF_UNIX;
}

static bool send_to_syslog(enum log_level level, const char *line, size_t length)
{
    int severity = level == LOG_AT_ERROR ? LOG_ERR : level == LOG_AT_WARNING ? LOG_WARNING : LOG_INFO;
    char priority[8];
    struct sockaddr_un address = {AF_UNIX, _PATH_LOG};
    struct iovec parts[] = {{priority, (size_t)snprintf(priority, sizeof priority, "<%d>", LOG_USER | severity)},
                            {(char *)line, length}};
    struct msghdr message = {&address, sizeof address, parts, COUNT_OF(parts), .msg_flags = 0};
    long fd = syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return false;
    bool sent = syscall(SYS_sendmsg, fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
    syscall(SYS_close, fd);
    return sent;
}

static int open_unlinked(int folder, const char *name, int flags)
{
    return (int)syscall(SYS_openat, folder, name, flags | O_NOFOLLOW | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);
}

/* In a shared folder, a link or a file that another user planted must not be written to. */
static bool append(int folder, const char *name, const char *line, size_t length)
{
    int fd = open_unlinked(folder, name, O_WRONLY | O_APPEND | O_CREAT);
    struct stat status;

    if (fd < 0)
        return false;
    bool safe = fstat(fd, &status) == 0 && status.st_nlink == 1 && (status.st_uid == geteuid() || status.st_uid == 0);
    if (!safe)
        errno = EPERM;
    bool written = safe && write_without_signal(fd, line, length);
    syscall(SYS_close, fd);
    return written;
}

/* Where OFED's libsdp put it: root's in /var/log, anyone else's in a folder of their own. */
static bool append_as_of_old(const char *line, size_t length)
{
    char name[2 * NAME_MAX];
    struct stat status;
    uid_t user = geteuid();
    int needed = user ? snprintf(name, sizeof name, "%s%s.%u", strchr(path, '/') ? "" : "/tmp/", path, user)
                      : snprintf(name, sizeof name, "/var/log/%s", basename(path));

    errno = ENAMETOOLONG;
    if (needed >= (int)sizeof name)
        return false;
    if (!user)
        return append(AT_FDCWD, name, line, length);
    mkdir(name, 0700);
    int folder = open_unlinked(AT_FDCWD, name, O_DIRECTORY);
    if (folder < 0)
        return false;
    errno = EPERM;
    bool written = fstat(folder, &status) == 0 && status.st_uid == user && !(status.st_mode & (S_IWGRP | S_IWOTH)) &&
                   append(folder, "log", line, length);
    syscall(SYS_close, folder);
    return written;
}

static bool deliver(enum sink to, enum log_level level, const char *message)
{
    char line[PREFIX_SIZE + LINE_SIZE], program[PREFIX_SIZE / 4];
    size_t length = 0;

    if (to == TO_FILE || to == TO_OLD_FILE) {
        struct timespec now; /* in seconds, since gmtime_r takes a lock and reads files */
        clock_gettime(CLOCK_REALTIME, &now);
        length = (size_t)sprintf(line, "%lld.%06ld ", (long long)now.tv_sec, now.tv_nsec / 1000);
    }
    escape_controls(program, sizeof program, environment_program());
    length += (size_t)sprintf(line + length, "libsdp[%d]: %s: ", getpid(), program);
    length += escape_controls(line + length, LINE_SIZE, message);
    line[length++] = '\n';

    switch (to) {
    case TO_SYSLOG:
        return send_to_syslog(level, line, length - 1);
    case TO_FILE:
        return append(AT_FDCWD, path, line, length);
    case TO_OLD_FILE:
        return append_as_of_old(line, length);
    default:
        return !stderr_is_network() && write_without_signal(STDERR_FILENO, line, length);
    }
}

void log_line(enum log_level level, const char *format, ...)
{
    static atomic_flag complained = ATOMIC_FLAG_INIT;

    if (!log_wanted(level))
        return;

    int saved_errno = errno;
    enum sink to = sink;
    char message[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    if (!deliver(to, level, message) && to != TO_STDERR) {
        char complaint[PREFIX_SIZE * 4];
        snprintf(complaint, sizeof complaint,
                 "cannot log to %.300s (errno %d): it must be writable, this user's or root's, and no link",
                 to == TO_SYSLOG ? _PATH_LOG : path, errno);
        if (!atomic_flag_test_and_set(&complained))
            deliver(TO_STDERR, level, complaint);
        deliver(TO_STDERR, level, message);
    }
    errno = saved_errno;
}
