#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/message.h"
#include "cli/run/run.h"
#include "common/input/environment.h"
#include "common/input/text.h"

#define AGENT_START "env LD_PRELOAD="

/* Open MPI splits the agent at blanks and hands it through one shell for each hop, with no quoting to rely on. */
static bool is_plain(const char *text)
{
    return !text[strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./,:@")];
}

static void print_variable(FILE *agent, const char *name)
{
    const char *value = environment_get(name);

    if (is_plain(value)) {
        fprintf(agent, " %s=%s", name, value);
        return;
    }
    fprintf(agent, " " HEX_VARIABLE_PREFIX "%s=", name + strlen(VARIABLE_PREFIX));
    for (; *value; value++)
        fprintf(agent, "%02x", (unsigned char)*value);
}

/* The agent that the user chose, less what an outer `sdp run` put before it. */
static const char *own_agent(const char *variable, const char *daemon)
{
    const char *agent = getenv(variable);

    if (!agent || !*agent)
        return daemon;
    const char *ours = text_starts(agent, AGENT_START) ? strstr(agent, " env ") : NULL;
    return ours ? ours + strlen(" env ") : agent;
}

char *remote_prefix(const char *library)
{
    if (!is_plain(library))
        return NULL;

    char *text;
    size_t size;
    FILE *agent = open_memstream(&text, &size);

    if (!agent)
        exit(complain("out of memory"));
    fprintf(agent, AGENT_START "%s", library);
    if (environment_simple_variable())
        fprintf(agent, " %s=1", environment_simple_variable());
    for (const char *name = environment_next(NULL); name; name = environment_next(name))
        if (text_starts(name, VARIABLE_PREFIX) && is_plain(name))
            print_variable(agent, name);
    fclose(agent);
    return text;
}

static void set_agent(const char *variable, const char *daemon, const char *prefix)
{
    /* A second env ends the assignments, whatever the user's agent looks like. */
    char *agent = format_text("%s env %s", prefix, own_agent(variable, daemon));

    setenv(variable, agent, true);
    free(agent);
}

void reach_mpi_daemons(const char *library)
{
    char *prefix = remote_prefix(library);

    if (!prefix) {
        complain("warning: an MPI job's other hosts will stay on TCP: a shell could misread the path %s", library);
        return;
    }
    set_agent("OMPI_MCA_orte_launch_agent", "orted", prefix); /* Open MPI 4 */
    set_agent("PRTE_MCA_prte_launch_agent", "prted", prefix); /* Open MPI 5 */
    free(prefix);
}
