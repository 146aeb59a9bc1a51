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
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/run/collector.h"
#include "cli/run/run.h"
#include "cli/words.h"
#include "common/input/environment.h"
#include "conf/settings.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/reason.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/connection/summary.h"

static const struct summary *table;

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

bool create_summary(char **command)
{
    table = create_table();
    if (table == MAP_FAILED)
        return !complain("cannot keep a summary: %s", strerror(errno));
    unsetenv(SUMMARY_LINK_VARIABLE); /* an outer summary's */
    if (starts_job(command))
        collector_open();
    return true;
}

/* Connections that fared alike share a line. */
static int by_fate(const void *one, const void *other)
{
    const struct summary_entry *a = one, *b = other;

    return strncmp(a->program, b->program, sizeof a->program)
               ?: !a->moves - !b->moves ?: a->transport - b->transport ?: a->reason - b->reason;
}

struct bytes {
    struct traffic moved;
    uint64_t on_tcp;
};

static struct bytes bytes_of(const struct summary_entry *entries, size_t count)
{
    struct bytes sum = {0};

    for (const struct summary_entry *entry = entries; entry < entries + count; entry++) {
        sum.moved.sent += entry->moved.sent;
        sum.moved.received += entry->moved.received;
        sum.moved.zero_copied += entry->moved.zero_copied;
        sum.on_tcp += entry->tcp_sent + entry->tcp_received;
    }
    return sum;
}

static void print_fate(const struct summary_entry *entry, size_t count)
{
    struct bytes bytes = bytes_of(entry, count);

    fprintf(stderr, "  %s: %zu ", NAME_WORD(entry->program), count);
    if (!entry->moves)
        fputs(entry->reason == REASON_KERNEL_FAMILY ? "went to a kernel family" : "stayed on TCP", stderr);
    else if (!entry->reason)
        fprintf(stderr, "moved to %s; bytes unknown: the process was killed, or still runs",
                transport_names[entry->transport]);
    else
        fprintf(stderr, "moved to %s: %s sent (%s zero-copy), %s received", transport_names[entry->transport],
                size_word(bytes.moved.sent).text, share_word(bytes.moved.zero_copied, bytes.moved.sent ?: 1).text,
                size_word(bytes.moved.received).text);
    if (entry->reason && (!entry->moves || entry->reason != REASON_CLOSED))
        fprintf(stderr, "%s (%s): %s", entry->moves ? "; then returned" : "", reason_code(entry->reason),
                reason_text(entry->reason));
    if (bytes.on_tcp && entry->reason != REASON_KERNEL_FAMILY)
        fprintf(stderr, "; %s by TCP", size_word(bytes.on_tcp).text);
    fputc('\n', stderr);
}

/* A copy, since processes that outlive the command write on. Returns how many are sound. */
static size_t copy_entries(struct summary_entry *copies, const struct summary_entry *entries, size_t count)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        struct summary_entry *entry = memcpy(&copies[kept], &entries[i], sizeof *entry);
        if (entry->moves && entry->reason == REASON_PEER) /* which end closed first is of no interest */
            entry->reason = REASON_CLOSED;
        kept += entry->reason < REASON_COUNT && entry->transport < TRANSPORT_COUNT;
    }
    return kept;
}

static void print_heading(const struct summary_entry *entries, size_t count, size_t other_hosts)
{
    struct bytes bytes = bytes_of(entries, count);
    uint64_t fast = bytes.moved.sent + bytes.moved.received;
    char hosts[32] = "";
    size_t moved = 0;

    for (size_t i = 0; i < count; i++)
        moved += entries[i].moves > 0;
    if (other_hosts)
        snprintf(hosts, sizeof hosts, " of %zu hosts", other_hosts + 1);
    complain("summary%s: %zu of %zu connection ends moved, and %s of %s bytes left TCP", hosts, moved, count,
             size_word(fast).text, size_word(fast + bytes.on_tcp).text);
}

static void print_summary(void)
{
    struct collection others = collector_finish();
    size_t total = table->count, count = least(total, SUMMARY_CAPACITY);
    struct summary_entry *entries = calloc(count + others.count + 1, sizeof *entries);

    if (!entries)
        exit(complain("out of memory"));
    count = copy_entries(entries, table->entries, count);
    size_t unrecorded = total - count;
    count += copy_entries(entries + count, others.entries, others.count);
    qsort(entries, count, sizeof *entries, by_fate);
    print_heading(entries, count, others.hosts);
    for (size_t first = 0, next = 0; first < count; first = next) {
        while (next < count && !by_fate(&entries[first], &entries[next]))
            next++;
        print_fate(&entries[first], next - first);
    }
    if (unrecorded)
        fprintf(stderr, "  %zu more were not recorded\n", unrecorded);
    if (others.other_releases)
        fprintf(stderr, "  %zu processes have another release of the library, and are left out\n",
                others.other_releases);
    free(entries);
}

/* What the terminal sends reaches the whole group by itself. */
static int wait_passing_signals(pid_t child, int news)
{
    int status = 0;

    for (struct signalfd_siginfo info; waitpid(child, &status, WNOHANG) == 0;) {
        collector_serve_until(news);
        if (read(news, &info, sizeof info) > 0 && info.ssi_signo != SIGCHLD && info.ssi_code != SI_KERNEL &&
            info.ssi_pid != (uint32_t)child)
            kill(child, (int)info.ssi_signo);
    }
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
    int news = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    pid_t child = news < 0 ? -1 : fork();
    if (child < 0)
        return !complain("cannot keep a summary: %s", strerror(errno));
    if (child) {
        int status = wait_passing_signals(child, news);
        print_summary();
        end_as(status);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* the one signal that cannot be passed on */
    signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return true;
}
