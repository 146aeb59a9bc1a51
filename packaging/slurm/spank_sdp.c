/* A SPANK plugin that adds --sdp[=SCOPE] to srun, sbatch and salloc. Its one argument is library=PATH. */
#include <slurm/spank.h>
#include <stdlib.h>
#include <string.h>

#include "cli/job.h"
#include "common/input/text.h"
#include "conf/ruleset.h"

#define LIBRARY_ARGUMENT "library="

#pragma GCC visibility push(default)
SPANK_PLUGIN(sdp, 1)
spank_f slurm_spank_init, slurm_spank_init_post_opt, slurm_spank_task_init;
#pragma GCC visibility pop

static bool wanted;
static char scope[16];

static int take_option(int value, const char *argument, int remote)
{
    struct report report = {.source = "--sdp"};
    struct settings scratch;

    (void)value;
    (void)remote;
    /* Slurm passes an absent argument on to the nodes as "(null)". */
    if (argument && *argument && strcmp(argument, "(null)") != 0) {
        if (!field_set(field_find(setting_fields, "scope"), &scratch, argument, &report)) {
            slurm_error("%s", report.first_error);
            return -1;
        }
        strncpy(scope, argument, sizeof scope - 1);
    }
    wanted = true;
    return 0;
}

int slurm_spank_init(spank_t spank, int count, char **arguments)
{
    static struct spank_option option = {
        "sdp", "launch|mpi|all", "Move the job's TCP connections onto RDMA or shared memory.", 2, 0, take_option};

    (void)count;
    (void)arguments;
    return spank_context() == S_CTX_SLURMD || spank_context() == S_CTX_JOB_SCRIPT
               ? 0
               : (int)spank_option_register(spank, &option);
}

/* The key is made where the job is submitted: there we are the user, and the home folder is the cluster's. */
int slurm_spank_init_post_opt(spank_t spank, int count, char **arguments)
{
    struct report report = {0};
    struct ruleset ruleset;

    (void)count;
    (void)arguments;
    if (!wanted || spank_remote(spank))
        return 0;
    ruleset_load(&ruleset, &report);
    if (!report.errors && job_may_use_verbs(&ruleset))
        job_ensure_key(&ruleset.settings);
    ruleset_free(&ruleset);
    return 0;
}

/* On the node, so that --export=NONE cannot lose the variables. A failure here must not fail the task. */
int slurm_spank_task_init(spank_t spank, int count, char **arguments)
{
    static char preloaded[64 << 10];
    const char *library = LIBRARY_SONAME;

    if (!wanted)
        return 0;
    for (int i = 0; i < count; i++)
        if (text_starts(arguments[i], LIBRARY_ARGUMENT))
            library = arguments[i] + strlen(LIBRARY_ARGUMENT);

    spank_err_t error = spank_getenv(spank, "LD_PRELOAD", preloaded, sizeof preloaded);
    if (error == ESPANK_SUCCESS || error == ESPANK_ENV_NOEXIST) {
        char *preload = job_preload(preloaded, library);
        error = spank_setenv(spank, "LD_PRELOAD", preload, true);
        free(preload);
    }
    if (error == ESPANK_SUCCESS && *scope)
        error = spank_setenv(spank, "LIBSDP_SCOPE", scope, true);
    if (error != ESPANK_SUCCESS)
        slurm_error("--sdp: cannot change the task's environment: %s", spank_strerror(error));
    return 0;
}
