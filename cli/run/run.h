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

/* Has Open MPI start its daemons on other hosts with the library and our variables. Their ranks inherit both. */
void reach_mpi_daemons(const char *library);

/* Where execvp will find it. */
bool locate_command(const char *command, char path[PATH_MAX], struct stat *status);

/* Warns if the dynamic loader will not preload anything into the command. */
void warn_if_out_of_reach(const char *command);

#endif
