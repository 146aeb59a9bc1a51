/* The formats of `sdp stat`. */
#ifndef SDP_CLI_STAT_H
#define SDP_CLI_STAT_H

#include "cli/inspect.h"
#include "cli/words.h"

enum { LONGEST_INTERVAL = 86400 };

/* Of `pids`, or of all if there are none. One that cannot be asked is left out, and with `status` is an error. */
struct survey take_survey(char **pids, bool every_namespace, int *status);

/* Adds the TCP connections that a process holds unknown to its library, unless another of the survey reports them. */
void survey_add_untracked(struct survey *survey);

/* Where a connection's reason points to its peer, adds the peer's: from `others`, or from all that may be asked. */
void survey_add_peer_reasons(const struct survey *survey, const struct survey *others);
void survey_ask_local_peers(const struct survey *survey);

typedef void stat_format(const struct survey *survey);

stat_format print_table, print_folded_table, print_json, print_prometheus, print_programs;

extern const char *programs_file; /* in which print_programs keeps its counters between runs */

void prometheus_declare(const char *name, const char *type, const char *help);

/* "unusual-call: splice", or "declined (peer: tunnel)"; "" while it is moved. */
struct word_text reason_words(const struct status_connection *connection);

static inline bool process_is_idle(const struct process *process)
{
    return (process->state == STATE_DORMANT || process->state == STATE_ON) && !process->head.connection_count;
}

static inline struct word_text path_word(const struct status_connection *connection)
{
    return name_word(*connection->path ? connection->path : "tcp", sizeof connection->path);
}

#define for_each_process(process, survey)                                                                           \
    for (const struct process *(process) = (survey)->processes; (process) != (survey)->processes + (survey)->count; \
         (process)++)

#define for_each_connection(connection, process)                                \
    for (const struct status_connection *(connection) = (process)->connections; \
         (connection) != (process)->connections + (process)->head.connection_count; (connection)++)

#endif
