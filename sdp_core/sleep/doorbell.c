#include "sdp_core/sleep/doorbell.h"

static bool is_free(const struct doorbell *doorbell)
{
    const struct alarm *user = doorbell->user;
    return !user || user->lease != doorbell->lease;
}

bool doorbell_lease(struct doorbell *doorbell, struct alarm *alarm)
{
    if (!is_free(doorbell))
        return false;
    lock_take(&doorbell->lock);
    bool is_ours = is_free(doorbell) && alarm->watch(alarm->owner, doorbell);
    if (is_ours) {
        doorbell->user = alarm;
        doorbell->lease = alarm->lease;
    }
    lock_drop(&doorbell->lock);
    return is_ours;
}

void doorbell_answer(struct doorbell *doorbell, enum doorbell_event event)
{
    lock_take(&doorbell->lock);
    if (doorbell->answer)
        doorbell->answer(doorbell, event);
    lock_drop(&doorbell->lock);
}
