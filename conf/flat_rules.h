/* The rules that fit one process, as `sdp reload` hands them to it: parsed, and without pointers. The process thus
 * needs no file, parser or allocator, which a daemon may have lost since it started. */
#ifndef SDP_CONF_FLAT_RULES_H
#define SDP_CONF_FLAT_RULES_H

#include "conf/rule.h"

enum { MOST_FLAT_RULES = 512 };

/* A rule has one for each of its port ranges and users. */
struct flat_rule {
    int role;
    uint16_t first_port, last_port;
    uid_t user; /* NO_USER: any */
    struct subnet address, peer;
    struct decision decision;
};

struct flat_rules {
    uint64_t checksum; /* of all that follows; written last */
    uint64_t made_at;
    uint32_t log_level, count;
    struct flat_rule rules[MOST_FLAT_RULES];
};

uint64_t flat_rules_checksum(const struct flat_rules *rules);

/* Whether the role alone decides. */
bool flat_rules_go_by_role(const struct flat_rules *rules);

struct decision flat_rules_decide(const struct flat_rules *rules, const struct flow *flow);

#endif
