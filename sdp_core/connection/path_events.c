#include "sdp_core/connection/path_events.h"

#include "sdp_core/connection/move.h"

static void opened(struct channel *channel)
{
    move_opened(connection_of_channel(channel), channel);
}

static void failed(struct channel *channel, enum reason reason)
{
    move_failed(connection_of_channel(channel), reason);
}

static void give_way(struct channel *channel, enum reason reason)
{
    stream_give_way(channel->stream, reason);
}

static void peer_changed(struct channel *channel)
{
    work_schedule(&channel->stream->work);
}

static void bytes_arrived(struct channel *channel)
{
    work_schedule(&channel->stream->flow.work);
}

static void wake(struct channel *channel)
{
    watchers_wake(&channel->stream->watchers);
}

static size_t zcopy_threshold(const struct channel *channel)
{
    int own = atomic_load_explicit(&connection_of_channel(channel)->sdp_options.zcopy_threshold, memory_order_relaxed);
    return own < 0 ? conf_settings()->zcopy_threshold : (size_t)own;
}

const struct path_events connection_path_events = {
    .opened = opened,
    .failed = failed,
    .give_way = give_way,
    .peer_changed = peer_changed,
    .bytes_arrived = bytes_arrived,
    .wake = wake,
    .zcopy_threshold = zcopy_threshold,
};
