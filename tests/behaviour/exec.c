/* A socket that another program inherits. That program echoes the bytes that were unread when it started. */
#include <spawn.h>

#include "tests/support/tools.h"

enum starter {
    EXECVE,
    EXECV,
    EXECVP,
    EXECVPE,
    EXECL,
    EXECLP,
    EXECLE,
    FEXECVE,
    SYSCALL_EXECVE,
    SYSCALL_EXECVEAT,
    VFORK,
    SPAWN,
    SPAWNP,
    SYSTEM,
    POPEN,
    WITH_LIBRARY = 1 << 8
};

#define SHELL "/bin/sh"

static char command[64];
static char *const arguments[] = {"sh", "-c", command, NULL};

static void prepare_echo(int fd)
{
    snprintf(command, sizeof command, "head -c %d <&%d >&%d", LOAD, fd, fd);
}

static void exec_by(long starter)
{
    switch (starter) {
    case EXECVE:
        execve(SHELL, arguments, environ);
        break;
    case EXECV:
        execv(SHELL, arguments);
        break;
    case EXECVP:
        execvp("sh", arguments);
        break;
    case EXECVPE:
        execvpe("sh", arguments, environ);
        break;
    case EXECL:
        execl(SHELL, "sh", "-c", command, NULL);
        break;
    case EXECLP:
        execlp("sh", "sh", "-c", command, NULL);
        break;
    case EXECLE:
        execle(SHELL, "sh", "-c", command, NULL, environ);
        break;
    case FEXECVE:
        fexecve(open(SHELL, O_RDONLY), arguments, environ);
        break;
    case SYSCALL_EXECVE:
        syscall(SYS_execve, SHELL, arguments, environ);
        break;
    default:
        syscall(SYS_execveat, AT_FDCWD, SHELL, arguments, environ, 0);
    }
    fail("exec: %s", strerror(errno));
}

static pid_t vfork_and_exec(void)
{
    pid_t child = vfork();
    if (child == 0) {
        execve(SHELL, arguments, environ);
        _exit(127);
    }
    return child;
}

static void run_command(long starter)
{
    pid_t child = 0;
    if (starter == SYSTEM) {
        EXPECT(system(command), 0);
        return;
    }
    if (starter == POPEN) {
        FILE *output = popen(command, "r");
        EXPECT_TRUE(output);
        EXPECT(pclose(output), 0);
        return;
    }
    if (starter == SPAWN || starter == SPAWNP)
        EXPECT((starter == SPAWN ? posix_spawn : posix_spawnp)(&child, SHELL, NULL, NULL, arguments, environ), 0);
    else
        child = OK(starter == VFORK ? vfork_and_exec() : fork());
    if (child == 0)
        exec_by(starter);
    expect_success(child);
}

static void expect_echo(void)
{
    count_skipped(LOAD);
    FAR(take, LOAD);
    FAR(take_back, LOAD);
}

BODY(child_echoes)
{
    if (!(variant & WITH_LIBRARY))
        unsetenv("LD_PRELOAD");
    LOAD_BOTH_WAYS(fd);
    prepare_echo(fd);
    run_command(variant & ~WITH_LIBRARY);
    expect_echo();
}
ROW(fork_and_execve, OPEN, child_echoes, EXECVE)
ROW(fork_and_execve_with_the_library, OPEN, child_echoes, EXECVE | WITH_LIBRARY)
ROW(fork_and_execvp, OPEN, child_echoes, EXECVP)
ROW(vfork_and_execve, OPEN, child_echoes, VFORK)
ROW(posix_spawn, OPEN, child_echoes, SPAWN)
ROW(posix_spawnp, OPEN, child_echoes, SPAWNP)
ROW(system, OPEN, child_echoes, SYSTEM)
ROW(system_with_the_library, OPEN, child_echoes, SYSTEM | WITH_LIBRARY)
ROW(popen, OPEN, child_echoes, POPEN)

FAR_STEP(become_echo)
{
    if (!(argument & WITH_LIBRARY))
        unsetenv("LD_PRELOAD");
    prepare_echo(fd);
    announce_end(0);
    exec_by(argument & ~WITH_LIBRARY);
    return 0;
}

BODY(peer_becomes_echo)
{
    LOAD_BOTH_WAYS(fd);
    FAR(become_echo, variant);
    TAKE(fd, LOAD);
    check_echo(inbox, EXPECT(recv(fd, inbox, sizeof inbox, MSG_WAITALL), LOAD));
    EXPECT(read(fd, inbox, 1), 0);
}
ROW(execve, ENDS, peer_becomes_echo, EXECVE)
ROW(execve_with_the_library, ENDS, peer_becomes_echo, EXECVE | WITH_LIBRARY)
ROW(execv, ENDS, peer_becomes_echo, EXECV)
ROW(execvp, ENDS, peer_becomes_echo, EXECVP)
ROW(execvpe, ENDS, peer_becomes_echo, EXECVPE)
ROW(execl, ENDS, peer_becomes_echo, EXECL)
ROW(execlp, ENDS, peer_becomes_echo, EXECLP)
ROW(execle, ENDS, peer_becomes_echo, EXECLE)
ROW(fexecve, ENDS, peer_becomes_echo, FEXECVE)
ROW(syscall_execve, ENDS, peer_becomes_echo, SYSCALL_EXECVE)
ROW(syscall_execveat, ENDS, peer_becomes_echo, SYSCALL_EXECVEAT)

/* As inetd does, with a socket that would not pass exec under its own number. */
BODY(echo_on_standard_descriptors)
{
    pid_t child = 0;
    unsetenv("LD_PRELOAD");
    OK(fcntl(fd, F_SETFD, FD_CLOEXEC));
    LOAD_BOTH_WAYS(fd);
    prepare_echo(STDIN_FILENO);
    if (variant == SPAWN) {
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, fd, STDIN_FILENO);
        EXPECT(posix_spawn(&child, SHELL, &actions, NULL, arguments, environ), 0);
        posix_spawn_file_actions_destroy(&actions);
    } else {
        /* NOLINTBEGIN(clang-analyzer-unix.Vfork): real programs do this. */
        if (variant == VFORK)
            child = vfork();
        else
            child = fork();
        if (child == 0) {
            dup2(fd, STDIN_FILENO);
            execve(SHELL, arguments, environ);
            _exit(127);
        }
        /* NOLINTEND(clang-analyzer-unix.Vfork) */
    }
    expect_success(child);
    expect_echo();
}
ROW(fork_with_dup2, OPEN, echo_on_standard_descriptors, EXECVE)
ROW(vfork_with_dup2, OPEN, echo_on_standard_descriptors, VFORK)
ROW(posix_spawn_with_dup2, OPEN, echo_on_standard_descriptors, SPAWN)

BODY(child_does_not_inherit)
{
    OK(ioctl(fd, FIOCLEX));
    LOAD_BOTH_WAYS(fd);
    strcpy(command, "true");
    run_command(variant);
    UNLOAD_BOTH_WAYS(fd);
}
ROW(cloexec_socket_stays_through_fork_and_exec, FAST, child_does_not_inherit, EXECVE)
ROW(cloexec_socket_stays_through_vfork_and_exec, FAST, child_does_not_inherit, VFORK)
ROW(cloexec_socket_stays_through_system, FAST, child_does_not_inherit, SYSTEM)

FAR_STEP(exec_with_cloexec)
{
    OK(fcntl(fd, F_SETFD, FD_CLOEXEC));
    GIVE(fd, LOAD);
    strcpy(command, "true");
    announce_end(0);
    exec_by(EXECVE);
    return 0;
}

CASE(cloexec_socket_closes_cleanly, ENDS)
{
    FAR(exec_with_cloexec, 0);
    TAKE(fd, LOAD);
    EXPECT(read(fd, inbox, 1), 0);
}

CASE(failed_exec_does_no_harm, OPEN)
{
    LOAD_BOTH_WAYS(fd);
    EXPECT_ERROR(execv("/dev/null/none", arguments), ENOTDIR);
    UNLOAD_BOTH_WAYS(fd);
    prove_still_on_path(open_connection((struct opening){0}));
    use_connection(0);
}
