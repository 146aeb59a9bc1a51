/* The rules of this process, and what they decide for a connection. */
#ifndef SDP_CONF_CONF_H
#define SDP_CONF_CONF_H

#include <sys/socket.h>

#include "conf/settings.h"

enum use { USE_TCP, USE_BOTH, USE_SDP };
enum role { ROLE_CLIENT, ROLE_SERVER };

struct question {
    enum role role;
    const struct sockaddr *server; /* the server end, in both roles */
    const struct sockaddr *peer;   /* the other end; NULL while unknown, which matches no rule that has `peer` */
};

struct decision {
    enum use use;
    uint32_t move_after;
    struct preference transports;
    enum trust trust;
    enum tunnel tunnel;
    unsigned line; /* of the rule that matched; 0 if none did, or if it came from no file */
    bool adapts;   /* nobody has set move_after, so the library may choose another */
};

/* The first of these calls reads the rules. A broken file is logged, and then everything is USE_TCP. */
const struct settings *conf_settings(void);
struct decision conf_decide(const struct question *question);
bool conf_is_broken(void);

/* What every connection in that role gets; NULL if the rules or the log need to know more of it. */
const struct decision *conf_decide_by_role(enum role role);

/* For a socket opened as family 27 or 28: USE_SDP whatever the rules say, with the old library's transports. */
struct decision conf_decide_for_sdp_family(void);

/* For `sdp reload`. They must stay valid until the call after the next. */
struct flat_rules;
void conf_replace_rules(const struct flat_rules *rules);

/* False if no rule can lead to shm. */
bool conf_allows_shm(void);

/* False if no rule can lead to kernel-sdp or smc. */
bool conf_names_kernel_family(void);

#endif
