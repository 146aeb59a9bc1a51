#include "sdp_core/connection/activity.h"

uint64_t activity_total(const struct connection *c)
{
    const struct stream *s = &c->stream;
    uint64_t sent = s->out.tcp_bytes, received = s->in.tcp_bytes;
    if (s->channel) { /* the last sample of its cursors needs no direction's lock */
        sent = most(sent, s->flow.clock.last.sent);
        received = most(received, s->flow.clock.last.consumed);
    }
    uint64_t bytes = sent + received + c->stats.ended.sent + c->stats.ended.received;
    return s->in.calls + s->out.calls + bytes / BYTES_A_CALL;
}

uint64_t activity_rate(struct connection *c, uint64_t now)
{
    struct activity *last = &c->activity;
    if (now >= last->measured_at + SECOND) {
        uint64_t total = most(activity_total(c), last->total), milliseconds = (now - last->measured_at) / MILLISECOND;
        *last = (struct activity){now, total, (total - last->total) * 1000 / milliseconds};
    }
    return last->rate;
}
