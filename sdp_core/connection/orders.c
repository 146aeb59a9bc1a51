#include "sdp_core/connection/orders.h"

#include <sys/stat.h>

#include "sdp_core/base/control.h"
#include "sdp_core/base/off_switch.h"

struct mailbox mailbox;

uint64_t orders_take_rules(void)
{
    /* Two, since a kernel family's connect decides under no lock. */
    static struct flat_rules copies[2];
    static unsigned spare;
    static _Atomic uint64_t seen, in_force;

    if (LIKELY(__atomic_load_n(&mailbox.rules.checksum, __ATOMIC_ACQUIRE) == seen))
        return in_force;
    control_lock();
    struct flat_rules *copy = &copies[spare];
    seen = __atomic_load_n(&mailbox.rules.checksum, __ATOMIC_ACQUIRE);
    *copy = mailbox.rules;
    if (seen != in_force && flat_rules_checksum(copy) == seen) { /* or else the next are being written */
        conf_replace_rules(copy);
        in_force = seen;
        spare ^= 1;
    }
    control_unlock();
    return in_force;
}

struct decision connection_decide(const struct connection *c, enum role role, const union address *server,
                                  const union address *peer)
{
    orders_take_rules();
    if (c->sdp_options.is_sdp_family)
        return conf_decide_for_sdp_family();
    return conf_decide(&(struct question){role, &server->any, peer ? &peer->any : NULL});
}

static bool socket_is_off(int fd)
{
    struct stat status = {0};
    if (!mailbox.sockets_off[0] || SYS(fstat, fd, &status))
        return false;
    for (size_t i = 0; i < MOST_SOCKETS_OFF && mailbox.sockets_off[i]; i++)
        if (mailbox.sockets_off[i] == status.st_ino)
            return true;
    return false;
}

static bool still_allows(const struct decision *decision, const struct rendezvous *r, const struct path *path)
{
    bool may_rest_on_trust = path->crosses_hosts || !rendezvous_is_local(r); /* as shm between namespaces does */
    return memchr(decision->transports.items, (int)path->transport, decision->transports.count) &&
           (!may_rest_on_trust || decision->trust == r->trust) &&
           (!path->crosses_hosts || decision->tunnel == r->tunnel);
}

static enum reason decide_again(struct connection *c)
{
    struct rendezvous *r = &c->stream.rendezvous;
    const struct channel *channel = c->stream.channel ?: c->policy.attempt;
    uint64_t rules = orders_take_rules(); /* first, so that a reload in between is not taken as applied */
    stream_learn_addresses(&c->stream);
    struct decision decision = connection_decide(c, r->role, r->role == ROLE_SERVER ? &r->local : &r->peer, &r->peer);
    if (decision.use == USE_TCP)
        return REASON_RULE;
    bool may_go_on = !channel || c->stream.dialling || still_allows(&decision, r, channel->path);
    c->policy.decision = decision;
    c->policy.rules = rules;
    r->trust = decision.trust;
    r->tunnel = decision.tunnel;
    return may_go_on ? REASON_NONE : REASON_RELOADED;
}

enum reason orders_obstacle(struct connection *c, bool is_off)
{
    if (is_off || socket_is_off(c->stream.fd))
        return REASON_OFF;
    return c->policy.rules == orders_take_rules() ? REASON_NONE : decide_again(c);
}

bool orders_have_changed(void)
{
    static uint64_t last;
    uint64_t before = last;
    last = orders_take_rules() + process_is_off();
    for (size_t i = 0; i < MOST_SOCKETS_OFF; i++)
        last += 2 * mailbox.sockets_off[i];
    return last != before;
}
