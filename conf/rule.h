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

#define NO_USER ((uid_t)-1)

/* The items of lists. The one that was written last comes first. */
struct port_range {
    void *next;
    uint16_t first, last;
};

struct name {
    void *next;
    uid_t id; /* of a user; NO_USER while it is not known */
    char text[];
};

/* A field that is NULL matches everything. */
struct rule {
    int use;                     /* enum use */
    int role;                    /* enum role, or ROLE_ANY */
    struct name *program, *host; /* globs */
    struct name *user;
    struct subnet address, peer;
    struct port_range *ports;
    uint32_t move_after;          /* or SETTING_AUTO */
    struct preference transports; /* or empty */
    int tunnel;                   /* enum tunnel, or TUNNEL_UNSET */
    unsigned line;
};

/* What stays the same for all the connections of a process. */
struct identity {
    const char *program, *script, *host; /* `script` may be "" */
};

/* One end's view of a connection, in the form that rules are compared with. */
struct flow {
    enum role role;
    bool peer_known;
    uint16_t port;
    struct in6_addr address, peer;
    uid_t user; /* effective now: a server reads its rules as root, and accepts as someone else */
};

extern const struct field rule_fields[];
extern const struct rule rule_for_everything; /* with USE_UNSET */
extern const char *const use_names[];
extern const char *const role_names[];

field_parser parse_subnet, parse_ports, parse_name, parse_user;

/* Returns false unless the server's address is IPv4 or IPv6. The user is left as NO_USER. */
bool flow_from(const struct question *question, struct flow *flow);

bool rule_fits_process(const struct rule *rule, const struct identity *identity);
bool rule_fits_flow(const struct rule *rule, const struct flow *flow);

#endif
