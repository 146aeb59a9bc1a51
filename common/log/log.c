#include "common/log/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#include "common/input/environment.h"
#include "common/input/report.h"
#include "common/log/destination.h"

enum { LINE_SIZE = 1536, PREFIX_SIZE = 128 };

static atomic_uint min_level = LOG_AT_ERROR;

void log_configure(unsigned level, const char *destination)
{
    min_level = level;
    destination_choose(destination);
}

void log_set_level(unsigned level)
{
    min_level = level;
}

bool log_wanted(enum log_level level)
{
    return level >= atomic_load_explicit(&min_level, memory_order_relaxed);
}

/* Under inetd, descriptor 2 is the connection itself. */
static bool stderr_is_network(void)
{
    int family;
    socklen_t size = sizeof family;

    return syscall(SYS_getsockopt, STDERR_FILENO, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0 && family != AF_UNIX;
}

static bool deliver(bool to_stderr, enum log_level level, const char *message)
{
    char line[PREFIX_SIZE + LINE_SIZE], program[PREFIX_SIZE / 4];
    bool to_syslog = !to_stderr && destination_is_syslog();
    size_t length = 0;

    if (to_syslog) {
        int severity = level == LOG_AT_ERROR ? LOG_ERR : level == LOG_AT_WARNING ? LOG_WARNING : LOG_INFO;
        length = (size_t)sprintf(line, "<%d>", LOG_USER | severity);
    } else if (!to_stderr) {
        struct timespec now; /* in seconds, since gmtime_r takes a lock and reads files */
        clock_gettime(CLOCK_REALTIME, &now);
        length = (size_t)sprintf(line, "%lld.%06ld ", (long long)now.tv_sec, now.tv_nsec / 1000);
    }
    escape_controls(program, sizeof program, environment_program());
    length += (size_t)sprintf(line + length, "libsdp[%d]: %s: ", getpid(), program);
    length += escape_controls(line + length, LINE_SIZE, message);
    if (!to_syslog)
        line[length++] = '\n';
    if (to_stderr)
        return !stderr_is_network() && write_without_signal(STDERR_FILENO, line, length);
    return destination_write(line, length);
}

void log_line(enum log_level level, const char *format, ...)
{
    static atomic_flag complained = ATOMIC_FLAG_INIT;

    if (!log_wanted(level))
        return;

    int saved_errno = errno;
    bool to_stderr = destination_is_stderr();
    char message[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    if (!deliver(to_stderr, level, message) && !to_stderr) {
        char complaint[PREFIX_SIZE * 4];
        snprintf(complaint, sizeof complaint,
                 "cannot log to %.300s (errno %d): it must be writable, this user's or root's, and no link",
                 destination_path(), errno);
        if (!atomic_flag_test_and_set(&complained))
            deliver(true, level, complaint);
        deliver(true, level, message);
    }
    errno = saved_errno;
}
