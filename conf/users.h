/* Finds the ids of the users that rules name. */
#ifndef SDP_CONF_USERS_H
#define SDP_CONF_USERS_H

#include "conf/ruleset.h"

/* Reads /etc/passwd under the ruleset's root, if a rule needs it. An unknown name is warned of, and matches nobody. */
void users_resolve(struct ruleset *ruleset, struct report *report);

#endif
