/* `sdp off` and `sdp on`. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/inspect/memory.h"
#include "cli/message.h"
#include "cli/orders/orders.h"
#include "cli/proc.h"
#include "cli/stat/stat.h"
#include "sdp_core/base/off_switch.h"

enum { MOST_ROUNDS = 10 };

/* These give an errno, or 0. */
static int set_limit(pid_t pid, bool off)
{
    struct rlimit limit;

    if (prlimit(pid, RLIMIT_LOCKS, NULL, &limit))
        return errno;
    limit.rlim_cur = off ? OFF_LIMIT : limit.rlim_max;
    return prlimit(pid, RLIMIT_LOCKS, &limit, NULL) ? errno : 0;
}

/* Root in a container lacks CAP_SYS_RESOURCE, and then the kernel goes by the real ids. The owner can signal a process
 * that has those, so a child takes them on. */
static int set_limit_as_owner(pid_t pid, bool off)
{
    struct owner owner = proc_owner(pid);
    int status = 0;

    signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (!child)
        _exit(setresgid(owner.group, (gid_t)-1, (gid_t)-1) || setresuid(owner.user, (uid_t)-1, (uid_t)-1)
                  ? EPERM
                  : set_limit(pid, off));
    if (child < 0 || waitpid(child, &status, WUNTRACED) < 0)
        return errno;
    if (WIFSTOPPED(status))
        kill(child, SIGKILL);
    return WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
}

static void set_switch(pid_t pid, bool off, struct pids *failed)
{
    int error = set_limit(pid, off);

    if (error == EPERM && !geteuid())
        error = set_limit_as_owner(pid, off);
    if (!error || proc_has_library(pid) == -ENOENT || error == ESRCH)
        return;
    give_up_on(pid, failed, ": %s",
               error == EPERM    ? "only its owner and root may give it orders"
               : error == EINVAL ? "its hard limit on file locks (ulimit -Hx) is too low to hold the switch"
                                 : strerror(error));
}

static bool is_named(const struct status_connection *c, const char *name)
{
    return !strcmp(address_text(&c->local).text, name) || !strcmp(address_text(&c->peer).text, name);
}

static bool is_listed(const uint64_t *inodes, uint64_t inode)
{
    for (size_t i = 0; i < MOST_SOCKETS_OFF && inodes[i]; i++)
        if (inodes[i] == inode)
            return true;
    return false;
}

/* Rewrites the list of single connections that are off, without those that have ended. NULL, or why it could not. */
static const char *list_connections(const struct process *process, const char *name, bool off)
{
    uint64_t before[MOST_SOCKETS_OFF] = {0}, after[MOST_SOCKETS_OFF] = {0};
    struct memory memory;
    size_t count = 0;

    if (memory_open(&memory, process->pid, O_RDWR) != STATE_ON)
        return NEEDS_PTRACE;
    uint64_t *list = memory.index.mailbox->sockets_off;
    memory_read(&memory, list, before, sizeof before);
    for_each_connection (c, process)
        if ((!name || is_named(c, name) ? off : is_listed(before, c->inode)) && count++ < MOST_SOCKETS_OFF)
            after[count - 1] = c->inode;
    bool is_done = count <= MOST_SOCKETS_OFF &&
                   (!memcmp(before, after, sizeof after) || memory_write(&memory, list, after, sizeof after));
    close(memory.fd);
    return is_done                    ? NULL
           : count > MOST_SOCKETS_OFF ? "too many single connections; turn the process off"
                                      : NEEDS_PTRACE;
}

static int switch_connection(const struct targets *targets, bool off)
{
    struct pids tree = with_descendants(&targets->roots), failed = {0};
    bool was_found = false;

    for (pid_t *pid = tree.items; pid != tree.items + tree.count; pid++) {
        struct process process = inspect_process(*pid);
        bool has_it = false;
        for_each_connection (c, &process)
            has_it |= is_named(c, targets->connection);
        const char *failure = has_it ? list_connections(&process, targets->connection, off) : NULL;
        if (has_it && !off && process.state == STATE_OFF)
            failure = "the whole process is off";
        if (failure)
            give_up_on(*pid, &failed, ": %s", failure);
        else if (has_it)
            await_obedience(&(struct pids){pid, 1}, &failed);
        for_each_connection (c, &process)
            if (is_named(c, targets->connection) && !pids_have(&failed, *pid))
                printf("%d %s: %s to %s %s\n", *pid, NAME_WORD(process.head.program), address_text(&c->local).text,
                       address_text(&c->peer).text, off ? "is on TCP, and stays there" : "may move again");
        was_found |= has_it;
        free(process.connections);
    }
    free(tree.items);
    free(failed.items);
    if (!was_found)
        return complain("no connection there has the end %s; `sdp stat` shows how they are spelled",
                        targets->connection);
    return failed.count ? EXIT_FAILURE : targets->status;
}

/* A child that was being forked may have missed its parent's order, so this goes on until a round finds nothing to do.
 */
static int switch_processes(const struct targets *targets, bool off)
{
    struct pids failed = {0};

    for (int round = 0; round < MOST_ROUNDS; round++) {
        struct pids tree = with_descendants(&targets->roots), told = {0};
        for (pid_t *pid = tree.items; pid != tree.items + tree.count; pid++) {
            if (pids_have(&failed, *pid) || (round && proc_is_off(*pid) == off) ||
                (targets->is_all && !is_callers(*pid)))
                continue;
            if (proc_is_off(*pid) != off)
                set_switch(*pid, off, &failed);
            if (!off) /* whoever cannot do this has not turned a single connection off either */
                list_connections(&(struct process){.pid = *pid}, NULL, false);
            if (!pids_have(&failed, *pid))
                pids_add(&told, *pid);
        }
        await_obedience(&told, &failed);
        free(tree.items);
        free(told.items);
        if (!told.count)
            break;
    }
    print_outcome(targets, &failed, off ? "is on TCP, and stays there" : "may move again",
                  off ? "are on TCP, and stay there" : "may move again");
    free(failed.items);
    return failed.count ? EXIT_FAILURE : targets->status;
}

static int switch_command(int argc, char **argv, bool off)
{
    struct targets targets = targets_from_arguments(argc, argv, true, off ? NULL : proc_is_off);
    int status = targets.connection ? switch_connection(&targets, off) : switch_processes(&targets, off);

    free(targets.roots.items);
    return status;
}

int off_command(int argc, char **argv)
{
    return switch_command(argc, argv, true);
}

int on_command(int argc, char **argv)
{
    return switch_command(argc, argv, false);
}
