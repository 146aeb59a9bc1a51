#include "cli/inspect.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/proc.h"
#include "sdp_core/base/clock.h"

#define ANSWER_TIME (3 * SECOND)
enum { MOST_CONNECTIONS = 1 << 20, UNIX_LISTENING = 0x10000, LOOKS = 3, LOOK_PAUSE_US = 10000 };

#define STATE_ROW(name, code, text) {code, text},
static const struct {
    const char *code, *text;
} states[] = {PROCESS_STATES(STATE_ROW)};

const char *state_code(enum process_state state)
{
    return states[state].code;
}

const char *state_text(enum process_state state)
{
    return states[state].text;
}

static bool receive(int link, void *bytes, size_t size, uint64_t deadline)
{
    for (char *at = bytes, *end = at + size; at < end;) {
        struct pollfd entry = {.fd = link, .events = POLLIN};
        ssize_t count = poll(&entry, 1, clock_milliseconds(clock_left(deadline, clock_now()))) == 1
                            ? recv(link, at, (size_t)(end - at), 0)
                            : 0;
        if (count <= 0)
            return false;
        at += count;
    }
    return true;
}

static enum process_state converse(int link, enum status_order order, struct process *process)
{
    struct status_request request = {STATUS_VERSION, order};
    struct status_head head;
    uint64_t deadline = clock_now() + ANSWER_TIME;

    if (send(link, &request, sizeof request, MSG_NOSIGNAL) < 0 ||
        !receive(link, &head.version, sizeof head.version, deadline))
        return STATE_SILENT;
    if (head.version != STATUS_VERSION)
        return STATE_OTHER_VERSION;
    if (!receive(link, (char *)&head + sizeof head.version, sizeof head - sizeof head.version, deadline) ||
        head.connection_count > MOST_CONNECTIONS)
        return STATE_SILENT;
    process->connections = calloc(head.connection_count + 1, sizeof *process->connections);
    if (!process->connections ||
        !receive(link, process->connections, head.connection_count * sizeof *process->connections, deadline))
        return STATE_SILENT;
    process->head = head;
    process->asked_at = deadline - ANSWER_TIME;
    return head.is_off ? STATE_OFF : STATE_ON;
}

/* Abstract names belong to a network namespace, and a socket stays in the one where it was made. */
static int socket_beside(pid_t pid)
{
    enum { TYPE = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK };
    if (!proc_namespace_differs(pid, "net"))
        return socket(AF_UNIX, TYPE, 0);
    int home = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    int there = open(proc_path(pid, "ns/net").text, O_RDONLY | O_CLOEXEC), link = -1;
    if (!setns(there, CLONE_NEWNET)) {
        link = socket(AF_UNIX, TYPE, 0);
        if (setns(home, CLONE_NEWNET))
            exit(complain("cannot come back from the network namespace of %d: %s", pid, strerror(errno)));
    }
    close(home);
    close(there);
    return link;
}

static struct process unanswered(pid_t pid, enum process_state state)
{
    struct process process = {.pid = pid, .state = state};

    proc_name(pid, process.head.program, sizeof process.head.program);
    return process;
}

static bool was_asked(const struct survey *survey, pid_t pid)
{
    for (size_t i = 0; i < survey->count; i++)
        if (survey->processes[i].pid == pid)
            return true;
    return false;
}

/* Anyone can take any name, so only the kernel's report on the listener counts. */
static void ask(struct survey *survey, const char *name, pid_t only, enum status_order order)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct ucred peer = {0};
    int link = socket_beside(only ?: getpid());

    memcpy(address.sun_path + 1, name, strlen(name));
    if (link < 0 && only && !survey->count)
        survey_add(survey, unanswered(only, STATE_FORBIDDEN));
    if (link < 0)
        return;
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));
    if (!connect(link, (struct sockaddr *)&address, size))
        getsockopt(link, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    /* The listener may have given up root since it began to listen. */
    bool allowed = peer.pid && (!geteuid() || geteuid() == (peer.uid ?: proc_status(peer.pid, "Uid", 10, 0)));
    if ((only ? peer.pid == only : allowed) && !was_asked(survey, peer.pid)) {
        struct process process = unanswered(peer.pid, STATE_FORBIDDEN);
        if (allowed)
            process.state = converse(link, order, &process);
        survey_add(survey, process);
    }
    close(link);
}

static void ask_listeners(struct survey *survey, pid_t only, enum status_order order)
{
    char prefix[64] = STATUS_NAME_PREFIX, line[256], name[100];
    unsigned flags;
    FILE *sockets = fopen(proc_path(only ?: getpid(), "net/unix").text, "re");

    if (!sockets)
        return;
    if (only) /* as the process knows itself */
        sprintf(prefix, STATUS_NAME_PREFIX "%lu/", proc_status(only, "NSpid", 10, (unsigned long)only));
    while (fgets(line, sizeof line, sockets))
        if (sscanf(line, "%*s %*s %*s %x %*s %*s %*s @%99s", &flags, name) == 2 && flags & UNIX_LISTENING &&
            !strncmp(name, prefix, strlen(prefix)))
            ask(survey, name, only, order);
    fclose(sockets);
}

static bool has_service_thread(pid_t pid)
{
    DIR *threads = opendir(proc_path(pid, "task").text);
    char name[32] = "";

    for (pid_t thread; strcmp(name, "libsdp") != 0 && (thread = proc_next(threads));)
        proc_name(thread, name, sizeof name);
    if (threads)
        closedir(threads);
    return !strcmp(name, "libsdp");
}

static enum process_state state_from_outside(pid_t pid)
{
    int loaded = proc_has_library(pid);

    if (loaded < 0)
        return loaded == -ENOENT || loaded == -ESRCH ? STATE_GONE : STATE_FORBIDDEN;
    if (!loaded)
        return STATE_UNLOADED;
    return has_service_thread(pid) ? STATE_SILENT : STATE_DORMANT;
}

struct process inspect_process(pid_t pid, enum status_order order)
{
    struct survey survey = {0};
    enum process_state state = state_from_outside(pid);

    /* The kernel's list can skip a socket while others come and go, and the socket opens just after the thread. */
    for (int round = 0; !survey.count && round < (state == STATE_SILENT ? LOOKS : 1); round++) {
        usleep((unsigned)round * LOOK_PAUSE_US);
        ask_listeners(&survey, pid, order);
    }
    struct process process = survey.count ? survey.processes[0] : unanswered(pid, state);
    free(survey.processes);
    return process;
}

static int by_pid(const void *one, const void *other)
{
    return ((const struct process *)one)->pid - ((const struct process *)other)->pid;
}

struct survey inspect_all(void)
{
    struct survey survey = {0};
    DIR *folder = opendir("/proc");

    ask_listeners(&survey, 0, ORDER_REPORT);
    for (pid_t pid; (pid = proc_next(folder));) {
        if (pid == getpid() || was_asked(&survey, pid) || proc_namespace_differs(pid, "net"))
            continue;
        enum process_state state = state_from_outside(pid);
        if (state == STATE_DORMANT || state == STATE_SILENT)
            survey_add(&survey, state == STATE_SILENT ? inspect_process(pid, ORDER_REPORT) : unanswered(pid, state));
    }
    if (folder)
        closedir(folder);
    if (survey.count)
        qsort(survey.processes, survey.count, sizeof *survey.processes, by_pid);
    return survey;
}

void survey_add(struct survey *survey, struct process process)
{
    survey->processes = grow_array(survey->processes, survey->count, sizeof process);
    survey->processes[survey->count++] = process;
}

void survey_free(struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++)
        free(survey->processes[i].connections);
    free(survey->processes);
}
