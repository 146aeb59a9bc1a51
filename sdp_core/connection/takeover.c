#include "sdp_core/connection/takeover.h"

#include "sdp_core/base/tcp.h"
#include "sdp_core/base/vfork.h"
#include "sdp_core/connection/share.h"
#include "sdp_core/stream/drive.h"

static int owner_bell_of(const struct fork_share *share)
{
    return share->owner_bell ? *share->owner_bell : -1;
}

static void ring_owner(const struct fork_share *share)
{
    SYS(sendto, owner_bell_of(share), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static bool has_owners_bell(const struct connection *c, uint32_t word)
{
    return c->share.owner_bell && holders_turn(word) == c->share.owner_turn;
}

bool takeover_owner_is_gone(struct connection *c, uint32_t word)
{
    if (has_owners_bell(c, word))
        return sys_poll_now(owner_bell_of(&c->share), 0) & POLLHUP;
    return word & HOLDERS_POLLED && owner_poll_has_died(c, holders_turn(word));
}

void takeover_ask_owner(struct connection *c)
{
    struct holders *h = &c->stream.holders;
    if (holders_keep_us_out(h, h->record->word) &&
        !(atomic_fetch_or(&h->record->word, HOLDERS_WANTED) & HOLDERS_WANTED)) {
        ring_owner(&c->share);
        c->share.asked_owner_at = clock_now();
    }
}

void takeover_call_off_attempt(struct holders *holders)
{
    uint32_t seen = holders->record->word;
    if (seen & HOLDERS_TRYING && holders_keep_us_out(holders, seen))
        atomic_compare_exchange_strong(&holders->record->word, &seen,
                                       seen & ~(uint32_t)(HOLDERS_TRYING | HOLDERS_OWNED | HOLDERS_WANTED));
}

void takeover_end_waiting(struct connection *c, enum reason failure)
{
    share_disown_channel(&c->share);
    if (failure) {
        share_claim(c, BOTH_WAYS);
        stream_learn_addresses(&c->stream); /* for the log */
    }
    stream_lock(&c->stream);
    c->stream.holders.awaits_owner = false;
    c->stream.cookie = c->stream.cookie ? c->stream.cookie : tcp_cookie(c->stream.fd);
    if (failure)
        drive_reset(&c->stream, failure);
    drive_shut_down(&c->stream);
    stream_unlock(&c->stream);
    if (failure)
        c->tcp_only = c->reason = failure;
    if (c->policy.countdown > c->policy.decision.move_after && c->stream.connected)
        c->policy.countdown = c->policy.decision.move_after;
    c->policy.not_before = c->policy.attempts = 0;
    if (c->mode == MODE_FOREIGN)
        c->mode = connection_mode_on_tcp(c);
}

bool takeover_try(struct connection *c)
{
    _Atomic uint32_t *word = &c->stream.holders.record->word;
    uint32_t seen = *word, next = holders_next_turn(seen) | HOLDERS_TAKEN;
    if (!c->share.inherited || holders_turn(seen) != c->share.owner_turn || is_vfork_child() ||
        !(seen & HOLDERS_STEADY) || !atomic_compare_exchange_strong(word, &seen, next))
        return false;
    c->stream.holders.turn = holders_turn(next);
    struct channel *channel = c->share.inherited;
    c->share.inherited = NULL;
    c->stream.returning = REASON_SHARED;
    c->mode = MODE_MANAGED;
    connection_events.mode_changed(c);
    stream_lock(&c->stream);
    c->stream.holders.awaits_owner = false;
    channel->path->take_over(channel);
    drive_attach(&c->stream, channel);
    overrides_inherit_linger(&c->stream.overrides, c->stream.fd);
    machine_resume(&c->stream.machine);
    c->stream.in.tcp_bytes = channel->in.start;
    stream_unlock(&c->stream);
    ring_owner(&c->share); /* we have no peers, so it is for the owner to tell the other end */
    c->share.owner_bell = NULL;
    return true;
}

/* A child that took over has no bell, so it polls for requests, and its silence is the only sign of its death. */
uint64_t takeover_process(struct connection *c, uint64_t now)
{
    if (!c->stream.holders.awaits_owner || c->stream.channel)
        return c->stream.channel && c->share.page && !c->stream.holders.children_have_channel && c->stream.returning
                   ? now + OWNER_CHECK_TIME
                   : NEVER;
    uint32_t word = c->stream.holders.record->word;
    bool is_overdue = c->awaited.since && now >= c->awaited.since + RETURN_TIME;
    bool is_silent = !has_owners_bell(c, word) && !(word & HOLDERS_POLLED) && word & HOLDERS_WANTED &&
                     now >= c->share.asked_owner_at + 2 * RETURN_TIME;
    bool is_gone = takeover_owner_is_gone(c, word) && c->stream.holders.record->word == word;
    if (!holders_keep_us_out(&c->stream.holders, word)) {
        takeover_end_waiting(c, REASON_NONE);
    } else if (c->stream.returning == REASON_CLOSED && !c->stream.shut_wanted) { /* the owner keeps it */
        c->stream.holders.awaits_owner = false;
        c->mode = MODE_FOREIGN;
    } else if (takeover_try(c)) {
        return now;
    } else if (is_gone || is_overdue || is_silent) {
        takeover_end_waiting(c, is_gone ? REASON_OWNER_GONE : REASON_UNSETTLED);
    } else if (c->awaited.since || watchers_exist(&c->stream.watchers)) {
        takeover_ask_owner(c);
    }
    return c->stream.holders.awaits_owner ? now + OWNER_CHECK_TIME : NEVER;
}
