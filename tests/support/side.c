#include "tests/support/side.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "tests/support/far.h"
#include "tests/support/raw.h"

enum { INHERITED_FD_LIMIT = 64 };

struct job job;
static struct side outside_any_case;
struct side *side = &outside_any_case;

static _Noreturn void become_worker(void (*work)(void), int control_fd)
{
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    RAW(SYS_dup3, control_fd, CONTROL_FD, O_CLOEXEC);
    for (int fd = CONTROL_FD + 1; fd < INHERITED_FD_LIMIT; fd++)
        RAW(SYS_close, fd);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_DFL);
    seed_random((uint64_t)side->is_near * 2 + job.near_is_client);
    HERE;
    work();
    side->completed = true;
    exit(0);
}

static long bytes_so_far(void)
{
    long total = 0;
    for (int i = 0; i < MAX_CONNECTIONS; i++)
        total += side->ends[i].sent + side->ends[i].received;
    return total;
}

static void describe(char *verdict, const char *event)
{
    if (!verdict[0])
        snprintf(verdict, VERDICT_SIZE, "%s:%d: %s, with %ld bytes sent and %ld received", side->last_file,
                 side->last_line, event, current_end()->sent, current_end()->received);
}

/* Returns whether any process of the side is left. */
static bool reap(pid_t worker, int control_fd, char *verdict)
{
    int status;
    pid_t pid;
    /* Only the far side stops on request. A near worker that a case stops is left for that case to continue. */
    while ((pid = waitpid(-1, &status, WNOHANG | (side->is_near ? 0 : WUNTRACED))) > 0) {
        if (pid != worker)
            continue;
        if (WIFSTOPPED(status)) {
            answer_for_stopped_worker(control_fd);
            kill(worker, SIGCONT);
        } else if (WIFSIGNALED(status) && WTERMSIG(status) != side->expected_signal) {
            describe(verdict, strsignal(WTERMSIG(status)));
        } else if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
            describe(verdict, "exited with an error");
        }
    }
    return pid == 0;
}

static void supervise(pid_t worker, int control_fd, int alarm_fd, int child_fd, char *verdict)
{
    long bytes = 0;
    long last_progress = now_us();
    while (reap(worker, control_fd, verdict) && !verdict[0] && !side->failed) {
        struct pollfd fds[] = {{child_fd, POLLIN, 0}, {alarm_fd, POLLIN, 0}};
        struct signalfd_siginfo info;
        RAW(SYS_ppoll, (long)fds, 2, (long)&(struct timespec){.tv_sec = 1});
        RAW(SYS_read, child_fd, (long)&info, sizeof info);
        if (fds[1].revents)
            describe(verdict, "was here when the other side failed");
        if (bytes != bytes_so_far()) {
            bytes = bytes_so_far();
            last_progress = now_us();
        }
        /* Longer than the case's own deadlines, whose messages say more. */
        if (side->is_near && now_us() - last_progress > patience_ms() * 1500L)
            describe(verdict, "stalled");
    }
}

void run_side(bool is_near, void (*work)(void), int control_fd, int alarm_fd, char verdict[VERDICT_SIZE])
{
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, NULL);
    int child_fd = signalfd(-1, &child_signal, SFD_NONBLOCK | SFD_CLOEXEC);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    side = mmap(NULL, sizeof *side, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    side->is_near = is_near;
    memset(verdict, 0, VERDICT_SIZE);

    pid_t worker = fork();
    if (worker < 0) {
        perror("fork");
        exit(2);
    }
    if (worker == 0)
        become_worker(work, control_fd);
    setpgid(worker, worker);
    supervise(worker, control_fd, alarm_fd, child_fd, verdict);
    if (verdict[0] || side->failed) {
        kill(-worker, SIGKILL);
        while (waitpid(-worker, NULL, 0) > 0)
            continue;
    }
    if (side->failed)
        memcpy(verdict, side->failure, VERDICT_SIZE - 1);
    if (!side->completed)
        describe(verdict, "ended before the case did");
    if (!is_near && !verdict[0])
        answer_for_ended_worker(control_fd);

    munmap(side, sizeof *side);
    side = &outside_any_case;
    close(child_fd);
}
