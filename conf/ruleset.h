/* The settings and rules of one file, in either grammar, with the environment's overrides. */
#ifndef SDP_CONF_RULESET_H
#define SDP_CONF_RULESET_H

#include "conf/rule.h"

#define DEFAULT_RULES_FILE "/etc/libsdp.conf"

enum { RULESET_MAX_RULES = 50000, RULESET_MAX_DEVICES = 64, RULESET_MAX_SETTINGS = 64 };

struct ruleset {
    struct settings settings;
    uint64_t given; /* a bit for each row of setting_fields that was set on purpose */
    struct rule *rules;
    unsigned rule_count, rule_capacity;
    struct device_tuning devices[RULESET_MAX_DEVICES];
    const char *origin; /* the file or the variable that the rules came from */
    const char *root;   /* the folder that stands for /; "" but for another process's rules */
    bool old_style;
};

extern const struct field setting_fields[];
extern const struct field device_fields[];
extern const struct device_tuning device_untuned;

/* Default settings and no rule. A ruleset points into itself, so it must not be copied. */
void ruleset_init(struct ruleset *ruleset, struct report *report);
void ruleset_free(struct ruleset *ruleset);

void ruleset_parse(struct ruleset *ruleset, char *clean_text, struct report *report);

/* A shell's pipe or a terminal is refused unless `may_wait`. */
void ruleset_read_file(struct ruleset *ruleset, const char *path, bool may_wait, struct report *report);
void ruleset_read_variables(struct ruleset *ruleset, struct report *report);

/* All that a process does: init, find and read the file, apply the variables. An error leaves no rule. */
void ruleset_load(struct ruleset *ruleset, struct report *report);
void ruleset_load_under(struct ruleset *ruleset, const char *root, struct report *report);

bool ruleset_was_given(const struct ruleset *ruleset, const char *setting);

/* What the old library's users get unless they chose otherwise: the kernel module first, if it is loaded. */
void ruleset_old_transports(const struct ruleset *ruleset, struct preference *transports);

/* For the grammars. ruleset_add takes over the rule's strings, also when it fails. */
bool ruleset_set(struct ruleset *ruleset, const struct field *setting, const char *text, struct report *report);
bool ruleset_add(struct ruleset *ruleset, struct rule *rule, struct report *report);

#endif
