#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/message.h"
#include "cli/orders/orders.h"
#include "cli/proc.h"
#include "cli/stat/stat.h"
#include "sdp_core/base/clock.h"

/* Longer than the library gives a return. */
#define RETURN_TIME (15 * SECOND)
enum { PAUSE_US = 5000 };

bool pids_have(const struct pids *pids, pid_t pid)
{
    for (size_t i = 0; i < pids->count; i++)
        if (pids->items[i] == pid)
            return true;
    return false;
}

void pids_add(struct pids *pids, pid_t pid)
{
    if (pids_have(pids, pid))
        return;
    pids->items = grow_array(pids->items, pids->count, sizeof pid);
    pids->items[pids->count++] = pid;
}

void give_up_on(pid_t pid, struct pids *failed, const char *format, ...)
{
    char cause[REPORT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    complain("%d%s", pid, cause);
    pids_add(failed, pid);
}

struct pids with_descendants(const struct pids *roots)
{
    struct link {
        pid_t child, parent;
    } *links = NULL;
    struct pids tree = {0};
    size_t count = 0;
    DIR *folder = opendir("/proc");

    for (pid_t pid; (pid = proc_next(folder));) {
        links = grow_array(links, count, sizeof *links);
        links[count++] = (struct link){pid, (pid_t)proc_status(pid, "PPid", 10, 0)};
    }
    if (folder)
        closedir(folder);
    for (size_t i = 0; i < roots->count; i++)
        pids_add(&tree, roots->items[i]);
    for (size_t next = 0; next < tree.count; next++)
        for (size_t i = 0; i < count; i++)
            if (links[i].parent == tree.items[next] && links[i].child != getpid())
                pids_add(&tree, links[i].child);
    free(links);
    return tree;
}

bool is_callers(pid_t pid)
{
    return !geteuid() || proc_owner(pid).user == geteuid();
}

/* A process that has changed its user hides its mappings from the new one, but its thread answers. */
static bool has_library(pid_t pid)
{
    int loaded = proc_has_library(pid);

    if (loaded != -EACCES)
        return loaded > 0;
    struct process process = inspect_process(pid);
    free(process.connections);
    return process_answered(&process);
}

static bool tree_may_have_library(pid_t pid, bool (*also)(pid_t))
{
    struct pids tree = with_descendants(&(struct pids){&pid, 1});
    bool found = false;

    for (size_t i = 0; i < tree.count && !found; i++)
        found = proc_has_library(tree.items[i]) || (also && also(tree.items[i]));
    free(tree.items);
    return found;
}

static void add_named(struct targets *targets, pid_t pid, bool (*also)(pid_t))
{
    if (proc_status(pid, "Tgid", 10, 0) != (unsigned long)pid)
        targets->status = complain("%d: %s", pid, state_text(STATE_GONE));
    else if (!is_callers(pid))
        targets->status = complain("%d: only its owner and root may give it orders", pid);
    else if (!tree_may_have_library(pid, also))
        targets->status = complain("%d: %s, nor has any descendant", pid, state_text(STATE_UNLOADED));
    else
        pids_add(&targets->roots, pid);
}

struct targets targets_from_arguments(int argc, char **argv, bool takes_connection, bool (*also)(pid_t))
{
    static const struct option options[] = {
        {"connection", required_argument, NULL, 'c'}, {"all", no_argument, NULL, 'a'}, END_OF_OPTIONS};
    struct targets targets = {0};

    for (int option; (option = next_option(argc, argv, options + !takes_connection)) != -1;) {
        if (option == 'a')
            targets.is_all = true;
        else
            targets.connection = optarg;
    }
    if (targets.is_all == (optind < argc))
        usage_error("give either process ids or --all");
    for (int i = optind; i < argc; i++) /* before any is acted on */
        pid_argument(argv[i]);
    for (int i = optind; i < argc; i++)
        add_named(&targets, pid_argument(argv[i]), also);
    DIR *folder = targets.is_all ? opendir("/proc") : NULL;
    for (pid_t pid; (pid = proc_next(folder));)
        if (pid != getpid() && is_callers(pid) && ((also && also(pid)) || has_library(pid)))
            pids_add(&targets.roots, pid);
    if (folder)
        closedir(folder);
    return targets;
}

static unsigned count_returning(const struct process *process)
{
    unsigned count = 0;

    for_each_connection (connection, process)
        count += connection->is_returning != 0;
    return count;
}

/* False if it must be asked again. */
static bool has_settled(pid_t pid, bool is_late, struct pids *failed)
{
    struct process process = inspect_process(pid);
    unsigned returning = count_returning(&process);

    free(process.connections);
    if (process.state == STATE_SILENT)
        give_up_on(pid, failed, " has the order, but %s", state_text(process.state));
    else if (process.state == STATE_OTHER_VERSION)
        give_up_on(pid, failed, ": %s; restart it", state_text(process.state));
    else if (process.state == STATE_FORBIDDEN && proc_has_library(pid) > 0)
        give_up_on(pid, failed, " has the order, but what has moved stays moved: %s", state_text(process.state));
    else if (returning && is_late)
        give_up_on(pid, failed, " took the order, but %u connections are still returning", returning);
    return !returning || is_late;
}

void await_obedience(const struct pids *pids, struct pids *failed)
{
    /* All at once, so that one which is stopped holds up no other. */
    for (size_t i = 0; i < pids->count; i++)
        inspect_nudge(pids->items[i]);
    uint64_t deadline = clock_now() + RETURN_TIME;
    for (size_t i = 0; i < pids->count; i++)
        while (!has_settled(pids->items[i], clock_now() >= deadline, failed))
            usleep(PAUSE_US);
}

static size_t count_obeying(const struct pids *roots, const struct pids *failed)
{
    struct pids tree = with_descendants(roots);
    size_t count = 0;

    for (size_t i = 0; i < tree.count; i++)
        count += !pids_have(failed, tree.items[i]) && is_callers(tree.items[i]);
    free(tree.items);
    return count;
}

void print_outcome(const struct targets *targets, const struct pids *failed, const char *singular, const char *plural)
{
    if (targets->is_all) {
        size_t count = count_obeying(&targets->roots, failed);
        printf("%zu process%s %s\n", count, count == 1 ? "" : "es", count == 1 ? singular : plural);
        return;
    }
    for (pid_t *root = targets->roots.items; root != targets->roots.items + targets->roots.count; root++) {
        char name[32];
        if (pids_have(failed, *root))
            continue;
        size_t others = (count_obeying(&(struct pids){root, 1}, failed) ?: 1) - 1;
        proc_name(*root, name, sizeof name);
        printf("%d %s", *root, NAME_WORD(name));
        if (others)
            printf(" and %zu descendant%s", others, others == 1 ? "" : "s");
        printf(" %s\n", others ? plural : singular);
    }
}
