/* Where a stream's next byte goes, or comes from. Each under its direction's lock. */
#ifndef SDP_STREAM_ROUTE_H
#define SDP_STREAM_ROUTE_H

#include "sdp_core/base/tcp.h"
#include "sdp_core/stream/stream.h"

static inline enum route stream_send_route(const struct stream *s)
{
    if (UNLIKELY(s->dialling || s->holders.awaits_owner))
        return ROUTE_WAIT;
    if (s->channel)
        return machine_send_route(&s->machine);
    return s->move_required ? ROUTE_HELD : ROUTE_TCP;
}

static inline size_t stream_room(const struct stream *s)
{
    return s->channel ? channel_room(s->channel) : EARLY_SIZE - s->early_count;
}

static inline enum route stream_receive_route(const struct stream *s, uint64_t *limit)
{
    *limit = UINT64_MAX;
    if (UNLIKELY(s->dialling || s->holders.awaits_owner))
        return ROUTE_WAIT;
    if (s->channel)
        return machine_receive_route(&s->machine, limit);
    /* Under `sdp` the program must not act on the bytes of a peer that will be reset. It may learn of the end. */
    if (s->move_required && (!sys_poll_now(s->fd, POLLRDHUP) || tcp_unread(s->fd)))
        return ROUTE_WAIT;
    return ROUTE_TCP;
}

#endif
