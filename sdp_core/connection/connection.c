#include "sdp_core/connection/connection.h"

struct connection_list connections;
struct connection_events connection_events;

bool connection_start_service(void)
{
    if (!service_start())
        return false;
    connection_events.service_started();
    return true;
}

void connection_stays(struct connection *c, enum reason reason)
{
    if (c->reason == REASON_KERNEL_FAMILY)
        return;
    if (reason != c->reason)
        stream_log(&c->stream, LOG_AT_CONNECTION, "stays on TCP", reason);
    c->reason = reason;
    stats_stays(c);
}
