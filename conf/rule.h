/* One rule: its fields, and whether it fits a connection. */
#ifndef SDP_CONF_RULE_H
#define SDP_CONF_RULE_H

#include <netinet/in.h>

#include "conf/conf.h"
#include "conf/field.h"

enum { ROLE_ANY = -1, USE_UNSET = -1, TUNNEL_UNSET = -1, V4_MAPPED_BITS = 96 };

/* IPv4 is held v4-mapped. The bits past the prefix are zero. */
struct subnet {
    struct in6_addr address;
    uint32_t prefix;
};

struct port_range {
    uint16_t first, last;
};

struct rule {
    int use;                    /* enum use */
    int role;                   /* enum role, or ROLE_ANY */
    const char *program, *host; /* globs; NULL matches all */
    struct subnet address, peer;
    struct port_range ports;
    uint32_t move_after;          /* or SETTING_AUTO */
    struct preference transports; /* or empty */
    int tunnel;                   /* enum tunnel, or TUNNEL_UNSET */
    unsigned line;
};

/* One end's view of a connection, in the form that rules are compared with. */
struct flow {
    enum role role;
    bool peer_known;
    uint16_t port;
    struct in6_addr address, peer;
};

extern const struct field rule_fields[];
extern const struct rule rule_for_everything; /* with USE_UNSET */
extern const char *const use_names[];
extern const char *const role_names[];

field_parser parse_subnet, parse_ports;

/* Returns false unless the server's address is IPv4 or IPv6. */
bool flow_from(const struct question *question, struct flow *flow);

bool rule_fits_process(const struct rule *rule, const char *program, const char *host);
bool rule_fits_flow(const struct rule *rule, const struct flow *flow);

#endif
