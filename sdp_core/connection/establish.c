#include "sdp_core/connection/establish.h"

#include "sdp_core/base/off_switch.h"
#include "sdp_core/connection/history.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/return.h"

static const struct decision *decide_by_role(struct connection *c, enum role role)
{
    c->policy.rules = orders_take_rules();
    return c->sdp_options.is_sdp_family ? NULL : conf_decide_by_role(role);
}

static void begin(struct connection *c, struct decision decision)
{
    if (decision.use == USE_SDP && c->share.outsiders.mark) /* the demand was for its first holder to meet */
        decision.use = USE_BOTH;
    c->stream.connected = true;
    stats_established(c);
    if (decision.use == USE_SDP && process_is_off())
        decision.use = USE_BOTH;
    c->policy.decision = decision;
    c->stream.rendezvous.trust = decision.trust;
    c->stream.rendezvous.tunnel = decision.tunnel;
    if (decision.use == USE_TCP)
        return_for_good(c, conf_is_broken() ? REASON_BAD_RULES : REASON_RULE);
    else
        move_begin_counting(c);
}

void connection_connected(struct connection *c, const union address *server)
{
    struct stream *s = &c->stream;
    const struct decision *known = decide_by_role(c, ROLE_CLIENT);
    s->rendezvous = (struct rendezvous){.stream = s, .socket = &s->fd, .role = ROLE_CLIENT, .peer = *server};
    c->lesson.key = history_key(ROLE_CLIENT, server);
    if (known || stream_learn_addresses(s))
        begin(c, known ? *known : connection_decide(c, ROLE_CLIENT, server, server));
}

void connection_accepted(struct connection *c, struct connection *listener)
{
    struct stream *s = &c->stream;
    const struct decision *known = listener ? decide_by_role(c, ROLE_SERVER) : NULL;
    s->rendezvous = (struct rendezvous){.stream = s, .socket = &s->fd, .role = ROLE_SERVER};
    if (!known && !stream_learn_addresses(s))
        return;
    union address bound;
    if (listener && !listener->lesson.key && address_of_socket(&bound, listener->stream.fd))
        listener->lesson.key = history_key(ROLE_SERVER, &bound);
    c->lesson.key = listener ? listener->lesson.key : history_key(ROLE_SERVER, &s->rendezvous.local);
    begin(c, known ? *known : connection_decide(c, ROLE_SERVER, &s->rendezvous.local, &s->rendezvous.peer));
}
