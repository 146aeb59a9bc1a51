/* Finds the first rule that fits a connection, without looking at most of the others. */
#ifndef SDP_CONF_MATCHER_H
#define SDP_CONF_MATCHER_H

#include "conf/ruleset.h"

struct matcher {
    const struct ruleset *ruleset;
    struct sieve *sieves; /* one for every 64 rules */
    bool is_launcher;     /* the program is MPI's launcher or its daemon */
    bool needs_user;      /* a rule that fits the process has `user` */
    bool needs_addresses; /* or `address`, `ports` or `peer` */
    bool has_move_after;  /* the user has set it */
};

/* Returns false if memory ran out; the matcher then matches nothing. */
bool matcher_init(struct matcher *matcher, const struct ruleset *ruleset, const struct identity *identity);
void matcher_free(struct matcher *matcher);

bool is_mpi_launcher(const char *program);

/* NULL if no rule fits. */
const struct rule *matcher_find(const struct matcher *matcher, const struct flow *flow);

/* What a rule, or NULL, means under the settings. */
struct decision matcher_decide(const struct matcher *matcher, const struct rule *rule);

#endif
