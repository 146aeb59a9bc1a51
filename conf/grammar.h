/* The two grammars of a rules file. They take text from text_clean, and may change it. */
#ifndef SDP_CONF_GRAMMAR_H
#define SDP_CONF_GRAMMAR_H

#include "conf/ruleset.h"

bool is_old_grammar(const char *text);
void parse_old_grammar(struct ruleset *ruleset, char *text, struct report *report);
void parse_new_grammar(struct ruleset *ruleset, char *text, struct report *report);

/* NULL, or why it failed. Only the first call tries; the new grammar makes one when it needs to. */
const char *libconfig_load(void);

/* Refuses what libconfig would be slow on, exit on, or silently misread, and evens out its versions. */
bool screen_for_libconfig(char *text, struct report *report);

/* Splits ADDRESS:PORTS at its last colon, into rule->address and rule->ports. */
bool parse_endpoints(char *text, struct rule *rule, struct report *report);

#endif
