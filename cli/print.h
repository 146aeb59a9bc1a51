/* Prints values to stdout as a new-style file spells them. */
#ifndef SDP_CLI_PRINT_H
#define SDP_CLI_PRINT_H

#include "conf/ruleset.h"

void print_escaped(const char *text);

/* Prints `name = value;`. */
void print_field(const struct field *field, const void *owner);

/* Prints a line, as a comment if the setting has no value. */
void print_setting(const struct field *setting, const struct settings *settings);

void print_rules(const struct ruleset *ruleset);

#endif
