/* `sdp reload` reads each process's rules as that process would, and writes the result into its mailbox. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/explain/explain.h"
#include "cli/inspect/memory.h"
#include "cli/message.h"
#include "cli/orders/orders.h"
#include "conf/matcher.h"

struct reading {
    struct flat_rules flat;
    struct report report;
    uint64_t given; /* as in struct ruleset */
};

static bool add_flat(struct flat_rules *flat, const struct rule *rule, struct decision decision)
{
    static const struct port_range every_port = {.last = UINT16_MAX};
    static const struct name every_user = {.id = NO_USER};

    for (const struct name *user = rule->user ?: &every_user; user; user = user->next) {
        if (rule->user && user->id == NO_USER) /* there is no such user */
            continue;
        for (const struct port_range *ports = rule->ports ?: &every_port; ports; ports = ports->next) {
            if (flat->count == MOST_FLAT_RULES)
                return false;
            flat->rules[flat->count++] = (struct flat_rule){rule->role,    ports->first, ports->last, user->id,
                                                            rule->address, rule->peer,   decision};
        }
    }
    return true;
}

static void read_rules(pid_t pid, struct reading *reading)
{
    struct subject subject = subject_of_process(pid, false);
    struct report *report = &reading->report;
    struct ruleset ruleset;
    struct matcher matcher;

    ruleset_load_under(&ruleset, subject.root.text, report);
    report->source = ruleset.origin;
    if (!matcher_init(&matcher, &ruleset, &subject.identity))
        report_error(report, "out of memory");
    for (struct rule *rule = ruleset.rules; !report->errors && rule != ruleset.rules + ruleset.rule_count; rule++)
        if (rule_fits_process(rule, &subject.identity) &&
            !add_flat(&reading->flat, rule, matcher_decide(&matcher, rule)))
            report_error(report,
                         "over %d rules, counting each port range and user, fit the program: restart it instead",
                         MOST_FLAT_RULES);
    reading->given = ruleset.given;
    reading->flat.log_level = ruleset.settings.log_level;
    reading->flat.made_at = clock_now();
    reading->flat.checksum = flat_rules_checksum(&reading->flat);
}

/* In a child, as it takes on the process's variables, folder, host name and rights. */
static bool read_rules_apart(pid_t pid, struct reading *reading)
{
    int status = -1;

    memset(reading, 0, sizeof *reading);
    signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (!child) {
        read_rules(pid, reading);
        _exit(EXIT_SUCCESS);
    }
    return child > 0 && waitpid(child, &status, 0) > 0 && !status;
}

static bool deliver(const struct memory *memory, const struct flat_rules *flat)
{
    struct flat_rules *there = &memory->index.mailbox->rules;
    size_t size = (size_t)((const char *)(flat->rules + flat->count) - (const char *)&flat->made_at);

    return memory_write(memory, &there->made_at, &flat->made_at, size) &&
           memory_write(memory, &there->checksum, &flat->checksum, sizeof flat->checksum);
}

/* A server's workers all have the same trouble. */
static void complain_of_rules(pid_t pid, const struct report *report, struct pids *failed)
{
    static char last[REPORT_SIZE];

    if (strcmp(last, report->first_error) != 0)
        complain("%s%s; %d and all others with this error keep their rules", report->first_error,
                 strstr(report->first_error, strerror(EACCES)) ? " to the process's user" : "", pid);
    memcpy(last, report->first_error, sizeof last);
    pids_add(failed, pid);
}

/* False if the process has not been given new rules. */
static bool reload(pid_t pid, struct reading *reading, struct pids *failed)
{
    struct memory memory;
    enum process_state state = memory_open(&memory, pid, O_RDWR);
    bool is_read = state == STATE_ON && read_rules_apart(pid, reading);
    bool is_done = is_read && !reading->report.errors && deliver(&memory, &reading->flat);

    if (state == STATE_ON)
        close(memory.fd);
    int loaded = is_done ? 0 : proc_has_library(pid);
    if (loaded <= 0 && loaded != -EACCES) /* it has ended, or never had rules */
        return is_done;
    if (is_read && reading->report.errors)
        complain_of_rules(pid, &reading->report, failed);
    else
        give_up_on(pid, failed, " keeps its rules: %s",
                   state == STATE_OTHER_VERSION    ? state_text(state)
                   : state == STATE_ON && !is_read ? "the new ones could not be read"
                                                   : NEEDS_PTRACE);
    return false;
}

static void note_settings_left(uint64_t given)
{
    static const char reloaded[] = " transports move_after trust tunnel scope log_level ";

    for (const struct field *setting = setting_fields; setting->name; setting++) {
        char word[64];
        snprintf(word, sizeof word, " %s ", setting->name);
        if (given >> (setting - setting_fields) & 1 && !strstr(reloaded, word))
            complain("note: a change of %s takes a restart", setting->name);
    }
}

int reload_command(int argc, char **argv)
{
    struct targets targets = targets_from_arguments(argc, argv, false, NULL);
    struct pids seen = {0}, failed = {0};
    uint64_t given = 0;
    struct reading *reading = mmap(NULL, sizeof *reading, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (reading == MAP_FAILED)
        return complain("out of memory");
    /* The second round is for children that were forked during the first. Later ones copy their parent's mailbox. */
    for (int round = 0; round < 2; round++) {
        struct pids tree = with_descendants(&targets.roots), told = {0};
        for (pid_t *pid = tree.items; pid != tree.items + tree.count; pid++) {
            if (pids_have(&seen, *pid) || (targets.is_all && !is_callers(*pid)) || !proc_has_library(*pid))
                continue;
            pids_add(&seen, *pid);
            if (reload(*pid, reading, &failed)) {
                pids_add(&told, *pid);
                given |= reading->given;
            }
        }
        await_obedience(&told, &failed);
        free(tree.items);
        free(told.items);
    }
    if (failed.count < seen.count || !failed.count)
        print_outcome(&targets, &failed, "has the new rules", "have the new rules");
    note_settings_left(given);
    free(seen.items);
    free(failed.items);
    free(targets.roots.items);
    return failed.count ? EXIT_FAILURE : targets.status;
}
