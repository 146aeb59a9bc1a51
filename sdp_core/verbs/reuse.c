#include "sdp_core/verbs/reuse.h"

void reuse_hear_bye(struct reuse *reuse, bool parks)
{
    reuse->peer_left = true;
    reuse->peer_parks = parks;
}

/* The next claim may be overwriting *claim. Then this generation is not the latest, and the client will not use it. */
void reuse_hear_claim(struct reuse *reuse, uint32_t generation, const struct claim *claim)
{
    bool crossed_accept = !reuse->peer_left;
    if (crossed_accept)
        return;
    reuse->is_claimed = true;
    reuse->generation = generation;
    reuse->claim = *claim;
}

bool reuse_hear_accept(struct reuse *reuse, uint32_t generation)
{
    if (!reuse->is_claimed)
        return false;
    reuse->acceptance = generation == reuse->generation ? ACCEPTED_LATEST : ACCEPTED_EARLIER;
    reuse->is_claimed = reuse->peer_left = false;
    return true;
}

bool reuse_may_park(const struct reuse *reuse)
{
    return reuse->peer_left && reuse->peer_parks;
}

bool reuse_claim(struct reuse *reuse)
{
    if (reuse->acceptance || !reuse_may_park(reuse))
        return false;
    reuse->generation = (reuse->generation + 1) % GENERATIONS;
    reuse->is_claimed = true;
    return true;
}

enum acceptance reuse_take_acceptance(struct reuse *reuse)
{
    enum acceptance acceptance = reuse->acceptance;
    reuse->acceptance = ACCEPTED_NOTHING;
    return acceptance;
}

bool reuse_accept(struct reuse *reuse, uint16_t client_port, uint16_t server_port)
{
    if (!reuse->is_claimed || reuse->claim.client_port != client_port || reuse->claim.server_port != server_port)
        return false;
    reuse->is_claimed = reuse->peer_left = false;
    return true;
}
