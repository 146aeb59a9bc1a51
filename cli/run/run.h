/* The parts of `sdp run`. */
#ifndef SDP_CLI_RUN_H
#define SDP_CLI_RUN_H

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

/* Beside this program in a build folder, or in the library folder of its prefix. Complains if it is in neither. */
bool find_library(char library[PATH_MAX]);

/* Returns in a child, or false. The parent passes signals on, prints the summary, and ends as the child did. */
bool fork_for_summary(void);
bool create_summary(char **command); /* before that, and before the variables are passed to other hosts */

/* Whether the command names a job launcher. */
bool starts_job(char **command);

/* Creates a key if the command can use one. Broken rules give false only if they must hold: inherited ones are the
 * library's to log, and the job runs all the same. */
bool prepare_key(char **command, bool rules_must_hold);

/* Has Open MPI start its daemons on other hosts with the library and our variables. Their ranks inherit both. */
void reach_mpi_daemons(const char *library);

/* "env NAME=VALUE...", in words that no shell can misread; to be freed. NULL if the library's path is no such word. */
char *remote_prefix(const char *library);

/* Reaches MPICH's proxies too, if the command names its launcher. That then calls this program in place of ssh. */
void reach_hydra_proxies(char **command);
bool is_call_from_hydra(char **arguments);
int launch_for_hydra(char **arguments);

/* Where execvp will find it. */
bool locate_command(const char *command, char path[PATH_MAX], struct stat *status);

/* Warns if the dynamic loader will not preload anything into the command. */
void warn_if_out_of_reach(const char *command);

#endif
