#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "cli/proc.h"
#include "cli/remedy.h"
#include "cli/stat/stat.h"
#include "conf/conf.h"
#include "sdp_core/base/reason.h"

static unsigned long auxiliary_value(pid_t pid, unsigned long type)
{
    FILE *file = fopen(proc_path(pid, "auxv").text, "re");
    unsigned long entry[2] = {0};

    while (file && fread(entry, sizeof entry, 1, file) && entry[0] != type)
        continue;
    if (file)
        fclose(file);
    return entry[0] == type ? entry[1] : 0;
}

static bool was_asked_to_preload(pid_t pid)
{
    for (char **entry = proc_strings(pid, "environ"); *entry; entry++)
        if (!strncmp(*entry, "LD_PRELOAD=", strlen("LD_PRELOAD=")) && strstr(*entry, "libsdp"))
            return true;
    return false;
}

static void explain_absence(pid_t pid)
{
    if (!auxiliary_value(pid, AT_BASE))
        found_problem("library", "Use a dynamically linked build of the program.",
                      "not loaded: the program is statically linked");
    else if (auxiliary_value(pid, AT_SECURE))
        found_problem("library", "Name the library in /etc/ld.so.preload, and put its rules in /etc/libsdp.conf.",
                      "not loaded: a setuid program, or one with file capabilities, ignores LD_PRELOAD");
    else if (was_asked_to_preload(pid))
        found_problem("library", "Install it where that user and sandbox may read and execute it, as in /usr/lib.",
                      "not loaded, although LD_PRELOAD names it");
    else
        found_problem("library", "Start the program with `sdp run`, or set LD_PRELOAD=libsdp.so.1 in its unit.",
                      "not loaded");
}

static void examine_library_file(pid_t pid)
{
    char *line = proc_line(pid, "maps", LIBRARY_IN_MAPS), *mark = line ? strstr(line, " (deleted)\n") : NULL;

    if (mark) {
        *mark = '\0';
        found_limit("library",
                    "Restart the program to load the installed one. Its forked children keep the old one too.",
                    "%s was replaced or removed after the process had loaded it", strchr(line, '/'));
    }
    free(line);
}

static void examine_reason(const struct process *process, enum reason reason)
{
    const char *code = reason_code(reason);
    struct advice advice = advice_for(code);
    unsigned count = 0;
    const struct status_connection *example = NULL;

    for_each_connection (c, process) {
        if (!strncmp(c->reason, code, sizeof c->reason)) {
            example = c;
            count++;
        }
    }
    bool is_meant = reason == REASON_NOT_BUSY || reason == REASON_KERNEL_FAMILY || reason == REASON_RENDEZVOUS ||
                    reason == REASON_RULE || reason == REASON_OFF || reason == REASON_CLOSED || reason == REASON_PEER ||
                    reason == REASON_NO_PEER || reason == REASON_DECLINED || reason == REASON_RELOADED ||
                    reason == REASON_STALLED;
    if (count)
        (is_meant ? found_limit : found_problem)("connections", advice.remedy, "%u on TCP (%s): %s", count,
                                                 reason_words(example).text, advice.meaning);
}

static void examine_connections(const struct process *process)
{
    const char *text = state_text(process->state);
    unsigned moved = 0;

    if (process->state == STATE_DORMANT && !process->head.connection_count)
        found_limit("connections", process_answered(process) ? "Ask again under load." : "Run this as root to see why.",
                    "%s", text);
    else if (process->state == STATE_SILENT)
        found_problem("connections", "Continue it, raise its `ulimit -n`, or allow it AF_UNIX.", "%s", text);
    else if (process->state == STATE_OTHER_VERSION)
        found_problem("connections", "Restart it, so that it loads the installed library.", "%s", text);
    else if (process->state == STATE_OFF)
        found_limit("process", advice_for(reason_code(REASON_OFF)).remedy, "%s", text);
    for_each_connection (c, process)
        moved += !*c->reason;
    if (moved)
        found_good("connections", "%u moved", moved);
    for (enum reason reason = REASON_NONE + 1; reason < REASON_COUNT; reason++)
        examine_reason(process, reason);
}

static void note_io_uring(const char *target, void *found)
{
    *(bool *)found |= !strcmp(target, "anon_inode:[io_uring]");
}

/* A filter's content cannot be read without stopping the process; what it refused shows as `forbidden`. */
static void examine_sandbox(pid_t pid)
{
    bool has_ring = false;

    proc_each_descriptor(pid, note_io_uring, &has_ring);
    char *liburing = proc_line(pid, "maps", "/liburing.so.2"); /* the library sees into its rings */
    bool is_unseen = has_ring && !liburing;
    free(liburing);
    if (is_unseen)
        found_problem("process", advice_for(reason_code(REASON_IO_URING)).remedy, "it uses io_uring, so nothing moves");
    if (proc_status(pid, "Seccomp", 10, 0))
        found_limit("sandbox", advice_for(reason_code(REASON_FORBIDDEN)).remedy,
                    "a seccomp filter is in force; a connection that it holds back has the reason `forbidden`");
    if (proc_namespace_differs(pid, "net"))
        found_limit("sandbox", "Run its peers in that namespace, or give both ends the key and one `shm_folder`.",
                    "it is in another network namespace, and without a shared folder shm reaches only peers in there");
    if (!host_has_rdma_device())
        return;
    if (access(proc_path(pid, "root/dev/infiniband").text, F_OK))
        found_limit("sandbox",
                    "In a unit, set PrivateDevices=no and DeviceAllow=char-infiniband_verbs; the manual has a recipe "
                    "for Redis.",
                    "it cannot see /dev/infiniband, so connections between hosts stay on TCP");
    examine_locked_memory(pid);
}

void examine_process(pid_t pid)
{
    struct process process = inspect_process(pid);

    if (process.state == STATE_GONE || process.state == STATE_FORBIDDEN) {
        found_problem("process", process.state == STATE_GONE ? "`sdp stat` lists the ids." : "Run this as root.",
                      "%d: %s", pid, state_text(process.state));
        return;
    }
    if (process.state == STATE_UNLOADED) {
        explain_absence(pid);
    } else {
        found_good("library", "loaded in %d %s", pid, NAME_WORD(process.head.program));
        examine_library_file(pid);
        struct survey survey = {&process, 1};
        survey_add_untracked(&survey);
        survey_ask_local_peers(&survey);
        examine_connections(&process);
        examine_root(pid, process.head.moves);
        if (process.state == STATE_DORMANT)
            examine_process_limits(pid);
    }
    examine_sandbox(pid);
    free(process.connections);
}
