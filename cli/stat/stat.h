/* The formats of `sdp stat`. */
#ifndef SDP_CLI_STAT_H
#define SDP_CLI_STAT_H

#include "cli/inspect.h"
#include "cli/words.h"

typedef void stat_format(const struct survey *survey);

stat_format print_table, print_json, print_prometheus;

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
