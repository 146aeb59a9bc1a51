/* MPICH's launcher, Hydra, has no setting for what to put before its proxy on another host. It does let us name the
 * program that it runs instead of ssh, so `sdp` stands in for that, and adds the library to the remote command. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/run/run.h"
#include "common/input/text.h"
#include "conf/matcher.h"

#define PROXY "hydra_pmi_proxy"
#define HYDRA_VARIABLE "HYDRA_LAUNCHER_EXEC"
/* What the user had there; empty for Hydra's own choice. */
#define USERS_VARIABLE "SDP_" HYDRA_VARIABLE

static bool is_hydra(const char *word)
{
    char path[PATH_MAX], target[PATH_MAX];
    struct stat status;

    return is_mpi_launcher(basename(word)) && locate_command(word, path, &status) && realpath(path, target) &&
           text_starts(basename(target), "mpiexec.hydra");
}

void reach_hydra_proxies(char **command)
{
    char self[PATH_MAX];

    while (*command && !is_hydra(*command))
        command++;
    if (!*command || !realpath("/proc/self/exe", self))
        return;
    const char *users = getenv(HYDRA_VARIABLE) ?: getenv("HYDRA_BOOTSTRAP_EXEC") ?: "";
    /* An outer `sdp run` may have done this already. */
    if (strcmp(basename(users), basename(self)) != 0)
        setenv(USERS_VARIABLE, users, true);
    setenv(HYDRA_VARIABLE, self, true);
}

bool is_call_from_hydra(char **arguments)
{
    while (*arguments && !strstr(*arguments, PROXY))
        arguments++;
    return *arguments && getenv(USERS_VARIABLE);
}

/* A Hydra that words its command otherwise has it passed on unchanged, so that its job still runs. */
static bool begins_proxy_command(char **words)
{
    return strstr(words[0], PROXY) && words[1] && strcmp(words[1], "--control-port") == 0;
}

/* What Hydra would have run. It tells the proxy which kind of launcher it chose. */
static char *launcher_program(char **arguments)
{
    static const struct {
        const char *kind, *program;
    } launchers[] = {{"slurm", "srun"}, {"ll", "poe"}, {"lsf", "blaunch"}, {"sge", "qrsh"}};
    const char *users = getenv(USERS_VARIABLE), *kind = "ssh";

    if (users && *users)
        return format_text("%s", users);
    for (; arguments[1]; arguments++)
        if (strcmp(*arguments, "--launcher") == 0)
            kind = arguments[1];
    if (strcmp(kind, "lsf") == 0 && getenv("LSF_BINDIR"))
        return format_text("%s/blaunch", getenv("LSF_BINDIR"));
    if (strcmp(kind, "sge") == 0 && getenv("SGE_ROOT") && getenv("ARC"))
        return format_text("%s/bin/%s/qrsh", getenv("SGE_ROOT"), getenv("ARC"));
    for (size_t i = 0; i < COUNT_OF(launchers); i++)
        if (strcmp(kind, launchers[i].kind) == 0)
            return format_text("%s", launchers[i].program);
    return format_text("%s", kind);
}

static void add_word(char ***words, size_t *count, char *word)
{
    *words = grow_array((void *)*words, *count, sizeof word);
    (*words)[(*count)++] = word;
}

int launch_for_hydra(char **arguments)
{
    char library[PATH_MAX], **words = NULL;
    char *prefix = find_library(library) ? remote_prefix(library) : NULL, *rest = prefix;
    size_t count = 0;

    add_word(&words, &count, launcher_program(arguments));
    for (; *arguments; arguments++) {
        while (rest && begins_proxy_command(arguments))
            add_word(&words, &count, strsep(&rest, " "));
        add_word(&words, &count, *arguments);
    }
    add_word(&words, &count, NULL);
    execvp(*words, words);
    complain("cannot run %s for MPICH's launcher: %s", *words, strerror(errno));
    free(*words);
    free((void *)words);
    free(prefix);
    return EXIT_FAILURE;
}
