/* The parts of `sdp run`. */
#ifndef SDP_CLI_RUN_H
#define SDP_CLI_RUN_H

/* Has Open MPI start its daemons on other hosts with the library and our variables. Their ranks inherit both. */
void reach_mpi_daemons(const char *library);

/* Warns if the dynamic loader will not preload anything into the command. */
void warn_if_out_of_reach(const char *command);

#endif
