#include "sdp_core/verbs/report.h"

atomic_bool verbs_forbidden;

void verbs_report(struct verbs_channel *self)
{
    if (self->receiver.open)
        channel_peer_changed(&self->channel);
    else
        work_schedule(&self->work);
}

void verbs_break(struct verbs_channel *self)
{
    self->receiver.failed = true;
    if (!atomic_exchange(&self->receiver.broken, true))
        verbs_report(self);
}
