#include "sdp_core/connection/establish.h"

#include "sdp_core/connection/move.h"
#include "sdp_core/connection/return.h"

bool connections_are_off;

struct decision connection_decide(const struct connection *c, enum role role, const union address *server,
                                  const union address *peer)
{
    if (c->sdp_options.is_sdp_family)
        return conf_decide_for_sdp_family();
    return conf_decide(&(struct question){role, &server->any, peer ? &peer->any : NULL});
}

void connection_established(struct connection *c, enum role role, const union address *peer)
{
    c->stream.rendezvous =
        (struct rendezvous){.stream = &c->stream, .socket = &c->stream.fd, .role = role, .peer = *peer};
    if (!address_of_socket(&c->stream.rendezvous.local, c->stream.fd))
        return;
    c->stream.connected = true;
    stats_established(c);
    c->policy.decision = connection_decide(c, role, role == ROLE_SERVER ? &c->stream.rendezvous.local : peer, peer);
    c->stream.rendezvous.trust = c->policy.decision.trust;
    c->stream.rendezvous.tunnel = c->policy.decision.tunnel;
    if (c->policy.decision.use == USE_TCP)
        return_for_good(c, conf_is_broken() ? REASON_BAD_RULES : REASON_RULE);
    else if (connections_are_off)
        return_for_good(c, REASON_OFF);
    else
        move_begin_counting(c);
}
