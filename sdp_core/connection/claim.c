#include "sdp_core/connection/claim.h"

#include "sdp_core/base/control.h"
#include "sdp_core/base/vfork.h"
#include "sdp_core/connection/lifetime.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/connection/share.h"
#include "sdp_core/connection/takeover.h"
#include "sdp_core/stream/drive.h"

/* An owner that has not answered by then is stopped. */
#define ANSWER_TIME (300 * MILLISECOND)
/* A return that takes longer is left to a service thread. */
#define UNAIDED_TIME (50 * MILLISECOND)

/* Most returns are over in microseconds, and the child is spared a thread. */
static void return_taken_channel(struct connection *c)
{
    uint64_t deadline = clock_now() + UNAIDED_TIME;
    for (move_process(c); c->stream.channel && clock_now() < deadline; move_process(c))
        sys_sleep(50 * MICROSECOND);
    if (!c->stream.channel)
        return;
    stream_lock(&c->stream);
    drive_follow(&c->stream, 0);
    stream_unlock(&c->stream);
    if (connection_start_service()) {
        move_process(c);
        return;
    }
    for (return_begin(c, REASON_SHARED, false); c->stream.channel; move_process(c))
        sys_sleep(MILLISECOND);
}

/* Drops the lock meanwhile. False if the owner seems stopped. */
static bool await_owner(struct connection *c, uint64_t patience)
{
    uint64_t began = clock_now(), longest = RETURN_TIME + conf_settings()->move_deadline_ms * MILLISECOND;
    for (uint64_t waited = 0; c->mode == MODE_FOREIGN; waited = clock_now() - began) {
        _Atomic uint32_t *word = &c->stream.holders.record->word;
        uint32_t before = *word;
        bool is_gone = before & HOLDERS_OWNED && takeover_owner_is_gone(c, before);
        /* Only the owner can put its registrations back into an inherited epoll set without a race. */
        if ((LIST_EMPTY(&c->stream.watchers.registrations) || is_gone || waited >= OWNER_CHECK_TIME) &&
            takeover_try(c)) {
            return_taken_channel(c);
            break;
        }
        takeover_ask_owner(c);
        if (is_gone || waited >= OWNER_CHECK_TIME)
            takeover_call_off_attempt(&c->stream.holders);
        uint32_t seen = *word;
        is_gone &= holders_turn(seen) == holders_turn(before);
        if (!holders_keep_us_out(&c->stream.holders, seen)) {
            takeover_end_waiting(c, REASON_NONE);
        } else if (is_gone || waited >= longest) {
            takeover_end_waiting(c, is_gone ? REASON_OWNER_GONE : REASON_UNSETTLED);
        } else if (waited >= patience && !(seen & HOLDERS_ANSWERED)) {
            return false;
        } else {
            control_wait_on(word, seen, OWNER_CHECK_TIME);
        }
    }
    return true;
}

void connection_claim_slowly(struct connection *c, unsigned directions)
{
    control_lock();
    if (connection_hold(c)) {
        share_claim(c, directions);
        if (c->stream.holders.awaits_owner) {
            takeover_ask_owner(c);
        } else if (!await_owner(c, ANSWER_TIME) && !is_vfork_child() && connection_start_service()) {
            c->stream.holders.awaits_owner = true;
            c->mode = MODE_MANAGED;
            connection_events.mode_changed(c);
        } else {
            await_owner(c, NEVER);
        }
        if (c->stream.holders.awaits_owner)
            move_process(c);
        connection_release(c);
    }
    control_unlock();
}
