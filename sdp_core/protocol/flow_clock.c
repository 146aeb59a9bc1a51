#include "sdp_core/protocol/flow_clock.h"

#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"

/* Two of these, and the confirmation, fit well within the fifth of a second after which a kill must lose nothing. */
#define TICK (50 * MILLISECOND)
#define SLOW_TICK (500 * MILLISECOND)
#define BLOCKED_TIME SECOND
/* Both directions are also full for a moment when each end is about to read, and waits for a core. */
#define DEADLOCK_TIME (20 * MILLISECOND)

/* All connections tick together. */
static uint64_t next_tick(uint64_t now, uint64_t interval)
{
    return now - now % interval + interval;
}

static void judge_writer(struct flow_clock *flow, const struct flow_sample *sample, uint64_t now,
                         struct flow_verdict *verdict)
{
    if (sample->sent != flow->last.sent)
        flow->sent_at = now;
    if (!flow->last.writer_is_blocked || sample->acked != flow->last.acked)
        flow->blocked_since = now;
    uint64_t idle_for = now - flow->sent_at;
    verdict->writer_is_idle = idle_for >= TICK / 2;
    if (sample->linger_armed)
        verdict->next = next_tick(now, idle_for < SECOND ? TICK : SLOW_TICK);
    if (!sample->writer_is_blocked)
        return;
    uint64_t due = flow->blocked_since + BLOCKED_TIME;
    if (sample->input_is_full && !sample->reads_while_blocked)
        due = least(due, most(flow->blocked_since, flow->consumed_at) + DEADLOCK_TIME);
    verdict->next = least(verdict->next, due);
    if (now >= due)
        verdict->stall = STALL_WRITER;
}

struct flow_verdict flow_judge(struct flow_clock *flow, const struct flow_sample *sample, uint64_t unread_limit,
                               uint64_t now)
{
    struct flow_verdict verdict = {.next = NEVER};
    bool has_read = sample->consumed != flow->last.consumed;
    if (has_read)
        flow->consumed_at = now;
    if (has_read || !flow->last.unread || sample->input_was_seen)
        flow->unread_since = now;
    judge_writer(flow, sample, now, &verdict);
    flow->last = *sample;

    verdict.input_is_quiet = !sample->unread && now - flow->consumed_at >= SLOW_TICK / 2;
    if (!verdict.input_is_quiet)
        verdict.next = least(verdict.next, next_tick(now, SLOW_TICK));
    /* A writer that took a while to fill the ring must get its turn first: the read that its release leads to would
     * look like the end of a wait that we cannot see. */
    if (sample->input_is_full)
        unread_limit += BLOCKED_TIME;
    if (sample->unread)
        verdict.next = least(verdict.next, flow->unread_since + unread_limit);
    if (sample->unread && now >= flow->unread_since + unread_limit && !verdict.stall)
        verdict.stall = STALL_READER;
    return verdict;
}
