/* Whether a command needs a key. */
#include <string.h>

#include "cli/job.h"
#include "cli/message.h"
#include "cli/print.h"
#include "cli/run/run.h"
#include "common/input/text.h"
#include "conf/matcher.h"

static bool is_submitter(const char *program)
{
    static const char *const submitters[] = {"srun", "sbatch", "salloc", "qsub", "bsub"};

    for (size_t i = 0; i < COUNT_OF(submitters); i++)
        if (strcmp(program, submitters[i]) == 0)
            return true;
    return false;
}

/* A login host often has no RDMA device, while the hosts of its jobs do. Any word counts, as in `time mpirun`. */
bool starts_job(char **command)
{
    while (*command && !is_submitter(basename(*command)) && !is_mpi_launcher(basename(*command)))
        command++;
    return *command;
}

bool prepare_key(char **command, bool rules_must_hold)
{
    struct report report = {.print = rules_must_hold ? print_finding : NULL};
    struct ruleset ruleset;

    ruleset_load(&ruleset, &report);
    if (!rules_must_hold && *report.first_warning)
        print_finding(report.first_warning);
    if (!report.errors && job_may_use_verbs(&ruleset) && (host_has_rdma_device() || starts_job(command)))
        job_ensure_key(&ruleset.settings);
    ruleset_free(&ruleset);
    return !report.errors || !rules_must_hold;
}
