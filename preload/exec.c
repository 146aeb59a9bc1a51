/* Starting other programs. libc's own calls among these bypass the wrappers, so each name has one. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <wordexp.h>

#include "preload/libc/newer.h"
#include "preload/libc/real.h"
#include "preload/table/pass.h"
#include "preload/table/track.h"
#include "preload/upgrade.h"
#include "sdp_core/process/fatal.h"
#include "sdp_core/process/process.h"

static bool replaces_us(void)
{
    return connection_table.size && !is_vfork_child();
}

static void before_exec(void)
{
    pass_to_exec();
    if (replaces_us())
        process_leave(false);
    fatal_defer_to_others(0);
}

static int exec_failed(int result)
{
    int saved = errno;
    if (replaces_us())
        process_stay();
    errno = saved;
    return result;
}

WRAPPER int execve(const char *path, char *const argv[], char *const environment[])
{
    struct upgrade upgrade = upgrade_prepare(path, environment);
    before_exec();
    int result = REAL(execve)(path, argv, upgrade.environment ? upgrade.environment : environment);
    upgrade_discard(upgrade);
    return exec_failed(result);
}

WRAPPER int execvpe(const char *name, char *const argv[], char *const environment[])
{
    before_exec();
    return exec_failed(REAL(execvpe)(name, argv, environment));
}

WRAPPER int fexecve(int fd, char *const argv[], char *const environment[])
{
    before_exec();
    return exec_failed(REAL(fexecve)(fd, argv, environment));
}

WRAPPER int execveat(int folder, const char *path, char *const argv[], char *const environment[], int flags)
{
    before_exec();
    return exec_failed((int)libc_result(SYS(execveat, folder, path, argv, environment, flags)));
}

WRAPPER int execv(const char *path, char *const argv[])
{
    return execve(path, argv, environ);
}

WRAPPER int execvp(const char *name, char *const argv[])
{
    return execvpe(name, argv, environ);
}

static int exec_list(__typeof__(execve) *call, const char *name, const char *first, va_list rest, bool has_environment)
{
    va_list counting;
    va_copy(counting, rest);
    size_t count = 1;
    for (const char *word = first; word; count++)
        word = va_arg(counting, const char *);
    va_end(counting);
    char *argv[count];
    argv[0] = (char *)first;
    for (size_t i = 1; i < count; i++)
        argv[i] = va_arg(rest, char *);
    return call(name, argv, has_environment ? va_arg(rest, char **) : environ);
}

#define WRAP_EXEC_LIST(wrapper, call, has_environment)                    \
    WRAPPER int wrapper(const char *name, const char *first, ...)         \
    {                                                                     \
        va_list rest;                                                     \
        va_start(rest, first);                                            \
        int result = exec_list(call, name, first, rest, has_environment); \
        va_end(rest);                                                     \
        return result;                                                    \
    }

WRAP_EXEC_LIST(execl, execve, false)
WRAP_EXEC_LIST(execle, execve, true)
WRAP_EXEC_LIST(execlp, execvpe, false)

WRAPPER int system(const char *command)
{
    bool passes = pass_begin_spawn();
    int status = REAL(system)(command);
    pass_end_spawn(passes);
    return status;
}

WRAPPER FILE *popen(const char *command, const char *mode)
{
    bool passes = pass_begin_spawn();
    FILE *file = REAL(popen)(command, mode);
    pass_end_spawn(passes);
    return file;
}
ALSO_WRAPS(_IO_popen, popen);

WRAPPER int wordexp(const char *words, wordexp_t *result, int flags)
{
    bool passes = !(flags & WRDE_NOCMD) && (strchr(words, '`') || strstr(words, "$(")) && pass_begin_spawn();
    int error = REAL(wordexp)(words, result, flags);
    pass_end_spawn(passes);
    return error;
}
