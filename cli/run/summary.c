/* `sdp run --summary` stays behind as the command's parent, and owns the table of sdp_core/connection/summary.h. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/run/run.h"
#include "cli/words.h"
#include "common/input/environment.h"
#include "conf/settings.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/reason.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/connection/summary.h"

static const struct summary *create_table(void)
{
    char name[64];
    uint64_t nonce = clock_now();

    snprintf(name, sizeof name, SUMMARY_NAME_PREFIX "%" PRIx64, nonce);
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, sizeof(struct summary)) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
        return MAP_FAILED;
    snprintf(name, sizeof name, "%" PRIx64 "/proc/%d/fd/%d", nonce, getpid(), fd);
    setenv(SUMMARY_VARIABLE, name, true);
    return mmap(NULL, sizeof(struct summary), PROT_READ, MAP_SHARED, fd, 0);
}

/* Connections that fared alike share a line. */
static int by_fate(const void *one, const void *other)
{
    const struct summary_entry *a = one, *b = other;

    return strncmp(a->program, b->program, sizeof a->program)
               ?: !a->moves - !b->moves ?: a->transport - b->transport ?: a->reason - b->reason;
}

static void print_fate(const struct summary_entry *entry, size_t count, struct traffic moved)
{
    fprintf(stderr, "  %s: %zu ", NAME_WORD(entry->program), count);
    if (!entry->moves)
        fputs(entry->reason == REASON_KERNEL_FAMILY ? "went to a kernel family" : "stayed on TCP", stderr);
    else if (!entry->reason)
        fprintf(stderr, "moved to %s; bytes unknown: the process was killed, or still runs",
                transport_names[entry->transport]);
    else
        fprintf(stderr, "moved to %s: %s sent (%s zero-copy), %s received", transport_names[entry->transport],
                size_word(moved.sent).text, share_word(moved.zero_copied, moved.sent ?: 1).text,
                size_word(moved.received).text);
    if (entry->reason && (!entry->moves || entry->reason != REASON_CLOSED))
        fprintf(stderr, "%s (%s): %s", entry->moves ? "; then returned" : "", reason_code(entry->reason),
                reason_text(entry->reason));
    fputc('\n', stderr);
}

/* A copy, since processes that outlive the command write on. Returns how many are sound. */
static size_t copy_entries(struct summary_entry *copies, const struct summary *summary, size_t count)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        struct summary_entry *entry = memcpy(&copies[kept], &summary->entries[i], sizeof *entry);
        if (entry->moves && entry->reason == REASON_PEER) /* which end closed first is of no interest */
            entry->reason = REASON_CLOSED;
        kept += entry->reason < REASON_COUNT && entry->transport < TRANSPORT_COUNT;
    }
    return kept;
}

static void print_summary(const struct summary *summary)
{
    size_t total = summary->count, count = least(total, SUMMARY_CAPACITY), moved = 0;
    struct summary_entry *entries = calloc(count + 1, sizeof *entries);

    if (!entries)
        exit(complain("out of memory"));
    count = copy_entries(entries, summary, count);
    qsort(entries, count, sizeof *entries, by_fate);
    for (size_t i = 0; i < count; i++)
        moved += entries[i].moves > 0;
    complain("summary: %zu of %zu connection ends moved", moved, count);
    for (size_t first = 0, next = 0; first < count; first = next) {
        struct traffic sum = {0};
        for (; next < count && !by_fate(&entries[first], &entries[next]); next++) {
            sum.sent += entries[next].moved.sent;
            sum.received += entries[next].moved.received;
            sum.zero_copied += entries[next].moved.zero_copied;
        }
        print_fate(&entries[first], next - first, sum);
    }
    if (total > count)
        fprintf(stderr, "  %zu more were not recorded\n", total - count);
    free(entries);
}

/* What the terminal sends reaches the whole group by itself. */
static int wait_passing_signals(pid_t child, const sigset_t *signals)
{
    int status = 0;

    for (siginfo_t info; waitpid(child, &status, WNOHANG) == 0;)
        if (sigwaitinfo(signals, &info) > 0 && info.si_signo != SIGCHLD && info.si_code != SI_KERNEL &&
            info.si_pid != child)
            kill(child, info.si_signo);
    return status;
}

static _Noreturn void end_as(int status)
{
    sigset_t others;

    if (WIFEXITED(status))
        exit(WEXITSTATUS(status));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
    sigfillset(&others);
    sigdelset(&others, WTERMSIG(status));
    sigprocmask(SIG_SETMASK, &others, NULL);
    exit(128 + WTERMSIG(status));
}

bool fork_for_summary(void)
{
    sigset_t signals, before;

    sigfillset(&signals);
    sigdelset(&signals, SIGTSTP); /* the shell must see the job stop */
    sigdelset(&signals, SIGTTIN);
    sigdelset(&signals, SIGTTOU);
    sigprocmask(SIG_BLOCK, &signals, &before);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
    const struct summary *summary = create_table();
    pid_t child = summary == MAP_FAILED ? -1 : fork();
    if (child < 0)
        return !complain("cannot keep a summary: %s", strerror(errno));
    if (child) {
        int status = wait_passing_signals(child, &signals);
        print_summary(summary);
        end_as(status);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* the one signal that cannot be passed on */
    signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return true;
}
