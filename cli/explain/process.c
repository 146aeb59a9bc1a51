/* The names, variables, user and connections of a running process. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "cli/explain/explain.h"
#include "cli/inspect/memory.h"
#include "cli/message.h"
#include "cli/socket_row.h"
#include "common/input/environment.h"
#include "common/input/script.h"

/* Redis, PostgreSQL and nginx overwrite what /proc shows as their arguments and variables. The library has a copy. */
static void take_startup(pid_t pid, bool has_library, bool keeps_own_rules, struct identity *identity)
{
    static struct startup startup;

    if (has_library && memory_find(pid, STARTUP_MARK, &startup, sizeof startup)) {
        identity->program = format_text("%.*s", NAME_MAX, startup.program);
        identity->script = format_text("%.*s", NAME_MAX, startup.script);
        if (!keeps_own_rules)
            environment_adopt(&startup);
        return;
    }
    complain("warning: %s, so this goes by the arguments and variables in /proc, which a program may have overwritten",
             has_library ? "the library's memory in that process cannot be read (root can, in this release)"
                         : "that process has not loaded the library and stays on TCP");
    char **argv = proc_strings(pid, "cmdline");
    identity->program = *argv ? basename(*argv) : "";
    identity->script = *argv ? script_name(argv, NULL) : "";
    if (!keeps_own_rules)
        environment_capture(NULL, proc_strings(pid, "environ"));
}

static const char *host_of(pid_t pid)
{
    static struct utsname machine;

    if (proc_namespace_differs(pid, "uts")) {
        int namespace = open(proc_path(pid, "ns/uts").text, O_RDONLY | O_CLOEXEC);
        if (setns(namespace, CLONE_NEWUTS))
            complain("warning: that process has a host name of its own; give it with --host");
        close(namespace);
    }
    uname(&machine);
    return machine.nodename;
}

/* The effective one, as its own user namespace numbers it. */
static uid_t user_of(pid_t pid)
{
    char *line = proc_field(pid, "status", "Uid:\t");
    FILE *map = proc_namespace_differs(pid, "user") ? fopen(proc_path(pid, "uid_map").text, "re") : NULL;
    uid_t user = NO_USER, inside, outside, count;

    if (line)
        sscanf(line, "Uid: %*u %u", &user);
    free(line);
    while (map && fscanf(map, "%u %u %u", &inside, &outside, &count) == 3) {
        if (user - outside < count) {
            user += inside - outside;
            break;
        }
    }
    if (map)
        fclose(map);
    return user;
}

static void enter_files_of(pid_t pid, const struct rights *rights, struct subject *subject)
{
    const char *file = environment_get(RULES_FILE_VARIABLE);
    int folder = open(proc_path(pid, "cwd").text, O_PATH | O_CLOEXEC);

    /* A daemon that calls chroot has read its rules by then, but a container has only ever seen its own files. */
    if (proc_namespace_differs(pid, "mnt"))
        subject->root = proc_path(pid, "root");
    if (!geteuid()) {
        if (!take_rights(rights, subject->root.text))
            exit(complain("%d: cannot take on its rights to read its rules: %s", pid, strerror(errno)));
        *subject->root.text = '\0';
    }
    if (file && *file && *file != '/' && fchdir(folder))
        exit(complain("%d: cannot enter its folder to read %s: %s", pid, file, strerror(errno)));
    close(folder);
}

struct subject subject_of_process(pid_t pid, bool keeps_own_rules)
{
    int loaded = proc_has_library(pid);

    if (loaded < 0)
        exit(complain("%d: %s", pid, state_text(loaded == -ENOENT || loaded == -ESRCH ? STATE_GONE : STATE_FORBIDDEN)));
    struct subject subject = {.identity.host = host_of(pid), .user = user_of(pid)};
    struct rights rights = rights_of(pid); /* first: it may name a file, and then execute a setuid program */
    take_startup(pid, loaded, keeps_own_rules, &subject.identity);
    if (!keeps_own_rules)
        enter_files_of(pid, &rights, &subject);
    free(rights.groups);
    return subject;
}

struct inodes {
    uint64_t *numbers;
    size_t count;
};

static void note_socket(const char *target, void *context)
{
    struct inodes *inodes = context;

    inodes->numbers = grow_array(inodes->numbers, inodes->count, sizeof *inodes->numbers);
    inodes->count += sscanf(target, "socket:[%" SCNu64, &inodes->numbers[inodes->count]) == 1;
}

static int by_number(const void *one, const void *other)
{
    return memcmp(one, other, sizeof(uint64_t));
}

/* The kernel does not remember who accepted: a server is an end whose port has a listener. */
struct held_connection *connections_of_process(pid_t pid, size_t *count)
{
    static const char *const files[] = {"net/tcp", "net/tcp6"};
    static bool has_listener[UINT16_MAX + 1];
    struct held_connection *connections = NULL;
    struct inodes held = {0};
    struct socket_row row;
    char line[512];

    *count = 0;
    proc_each_descriptor(pid, note_socket, &held);
    if (held.count)
        qsort(held.numbers, held.count, sizeof *held.numbers, by_number);
    for (size_t i = 0; held.count && i < COUNT_OF(files); i++) {
        FILE *file = fopen(proc_path(pid, files[i]).text, "re");
        while (file && fgets(line, sizeof line, file)) {
            if (!socket_row_parse(line, &row))
                continue;
            if (row.state == TCP_LISTEN) {
                has_listener[address_port(&row.local)] = true;
            } else if (bsearch(&row.inode, held.numbers, held.count, sizeof row.inode, by_number)) {
                connections = grow_array(connections, *count, sizeof *connections);
                address_from(&connections[*count].local, &row.local.any, sizeof row.local);
                address_from(&connections[(*count)++].peer, &row.peer.any, sizeof row.peer);
            }
        }
        if (file)
            fclose(file);
    }
    for (size_t i = 0; i < *count; i++)
        connections[i].role = has_listener[address_port(&connections[i].local)] ? ROLE_SERVER : ROLE_CLIENT;
    free(held.numbers);
    return connections;
}
