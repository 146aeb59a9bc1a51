#include "cli/inspect.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "cli/inspect/memory.h"
#include "cli/inspect/tcp_table.h"
#include "cli/message.h"
#include "cli/proc.h"
#include "sdp_core/base/clock.h"

#define ANSWER_TIME (3 * SECOND)
enum { MOST_CONNECTIONS = 1 << 20, UNIX_LISTENING = 0x10000, LOOKS = 3, LOOK_PAUSE_US = 10000 };
enum { CONNECT_TRIES = 100, FIRST_WORDS = offsetof(struct status_head, moves) };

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

/* A suspended job has many such processes, and none of them is worth a wait. */
static bool is_stopped(pid_t pid)
{
    char *line = proc_field(pid, "status", "State:\tT");
    bool found = line;

    free(line);
    return found;
}

static enum process_state converse(int link, struct process *process)
{
    struct status_request request = {.version = STATUS_VERSION};
    struct status_head head;
    uint64_t deadline = clock_now() + ANSWER_TIME;

    if (send(link, &request, sizeof request, MSG_NOSIGNAL) < 0 || !receive(link, &head, FIRST_WORDS, deadline))
        return STATE_SILENT;
    if (head.version != STATUS_VERSION || head.size != sizeof head)
        return STATE_OTHER_VERSION;
    if (!receive(link, (char *)&head + FIRST_WORDS, sizeof head - FIRST_WORDS, deadline) ||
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

struct inquiry {
    struct survey survey;
    pid_t only;            /* or 0 */
    bool only_nudges;      /* connecting is enough for that */
    bool met_full_backlog; /* which a stranger can bring about */
};

/* Anyone can take any name, so only the kernel's report on the listener counts. */
static void ask(struct inquiry *inquiry, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct ucred peer = {0};
    struct survey *survey = &inquiry->survey;
    pid_t only = inquiry->only;
    int link = proc_socket_beside(only ?: getpid(), AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);

    memcpy(address.sun_path + 1, name, strlen(name));
    if (link < 0 && only && !survey->count)
        survey_add(survey, unanswered(only, STATE_FORBIDDEN));
    if (link < 0)
        return;
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name));
    int result = connect(link, (struct sockaddr *)&address, size);
    for (int tries = 0; result && errno == EAGAIN && tries < CONNECT_TRIES; tries++)
        result = connect(link, (struct sockaddr *)&address, size);
    if (!result)
        getsockopt(link, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    else
        inquiry->met_full_backlog |= errno == EAGAIN;
    /* The listener may have given up root since it began to listen. */
    bool allowed = peer.pid && (!geteuid() || geteuid() == (peer.uid ?: proc_status(peer.pid, "Uid", 10, 0)));
    if ((only ? peer.pid == only : allowed) && !inquiry->only_nudges && !was_asked(survey, peer.pid)) {
        struct process process = unanswered(peer.pid, STATE_FORBIDDEN);
        if (allowed)
            process.state = is_stopped(peer.pid) ? STATE_SILENT : converse(link, &process);
        survey_add(survey, process);
    }
    close(link);
}

static void ask_listeners(struct inquiry *inquiry)
{
    char prefix[64] = STATUS_NAME_PREFIX, line[256], name[100];
    unsigned flags;
    pid_t only = inquiry->only;
    FILE *sockets = fopen(proc_path(only ?: getpid(), "net/unix").text, "re");

    inquiry->met_full_backlog = false;
    if (!sockets)
        return;
    if (only) /* as the process knows itself */
        sprintf(prefix, STATUS_NAME_PREFIX "%lu/", proc_status(only, "NSpid", 10, (unsigned long)only));
    while (fgets(line, sizeof line, sockets))
        if (sscanf(line, "%*s %*s %*s %x %*s %*s %*s @%99s", &flags, name) == 2 && flags & UNIX_LISTENING &&
            !strncmp(name, prefix, strlen(prefix)))
            ask(inquiry, name);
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

/* `may_listen` is false if the listeners of its namespace have just been asked. */
static struct process inspect(pid_t pid, bool may_listen)
{
    struct inquiry inquiry = {.only = pid};
    enum process_state state = state_from_outside(pid);
    uint64_t deadline = clock_now() + (is_stopped(pid) ? 0 : ANSWER_TIME);

    if (may_listen || state != STATE_DORMANT) /* a thread that has just started has no name yet */
        ask_listeners(&inquiry);
    if (state == STATE_DORMANT && !inquiry.survey.count) {
        struct process process = unanswered(pid, proc_is_off(pid) ? STATE_OFF : state);
        memory_report(&process);
        if (!has_service_thread(pid))
            return process;
        free(process.connections);
        state = STATE_SILENT;
    }
    /* The kernel's list can skip a socket while others come and go, and the socket opens just after the thread. */
    for (int round = 1;
         !inquiry.survey.count && ((state == STATE_SILENT && round < LOOKS) ||
                                   (inquiry.met_full_backlog && state != STATE_UNLOADED && clock_now() < deadline));
         round++) {
        usleep(LOOK_PAUSE_US);
        ask_listeners(&inquiry);
    }
    struct process process = inquiry.survey.count ? inquiry.survey.processes[0] : unanswered(pid, state);
    free(inquiry.survey.processes);
    if (process.state == STATE_SILENT && state_from_outside(pid) > STATE_FORBIDDEN) /* it has ended meanwhile */
        process.state = STATE_GONE;
    return process;
}

struct process inspect_process(pid_t pid)
{
    tcp_table_forget();
    return inspect(pid, true);
}

void inspect_nudge(pid_t pid)
{
    struct inquiry inquiry = {.only = pid, .only_nudges = true};

    if (has_service_thread(pid))
        ask_listeners(&inquiry);
    free(inquiry.survey.processes);
}

static int by_pid(const void *one, const void *other)
{
    return ((const struct process *)one)->pid - ((const struct process *)other)->pid;
}

struct survey inspect_all(bool every_namespace)
{
    struct inquiry inquiry = {0};
    DIR *folder = opendir("/proc");

    tcp_table_forget();
    ask_listeners(&inquiry);
    struct survey survey = inquiry.survey;
    for (pid_t pid; (pid = proc_next(folder));) {
        if (pid == getpid() || was_asked(&survey, pid) || (!every_namespace && proc_namespace_differs(pid, "net")) ||
            proc_has_library(pid) <= 0)
            continue;
        struct process process = inspect(pid, proc_namespace_differs(pid, "net"));
        if (process.state <= STATE_FORBIDDEN)
            survey_add(&survey, process);
        else
            free(process.connections);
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
