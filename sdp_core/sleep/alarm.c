#include "sdp_core/sleep/alarm.h"

#include <sys/eventfd.h>

#include "sdp_core/base/control.h"
#include "sdp_core/base/lock.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/sys.h"

static struct lock spare_lock;
static struct alarm *spare_alarms;

bool alarm_open(struct alarm *alarm)
{
    alarm->rung = false;
    return own_fd_adopt(&alarm->fd, SYS(eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK));
}

struct alarm *alarm_take(void)
{
    static struct pool pool = {.size = sizeof(struct alarm)};
    lock_take(&spare_lock);
    struct alarm *alarm = spare_alarms;
    if (alarm)
        spare_alarms = alarm->next;
    lock_drop(&spare_lock);
    if (alarm)
        return alarm;
    control_lock();
    alarm = pool_take(&pool);
    if (alarm && !alarm_open(alarm)) {
        pool_give(&pool, alarm);
        alarm = NULL;
    }
    control_unlock();
    return alarm;
}

void alarm_ring(struct alarm *alarm)
{
    if (!alarm->rung && !atomic_exchange(&alarm->rung, true))
        SYS(write, alarm->fd, &(uint64_t){1}, sizeof(uint64_t));
}

void alarm_silence(struct alarm *alarm)
{
    /* If the ringer has yet to write, the alarm stays rung. */
    if (alarm->rung && SYS(read, alarm->fd, &(uint64_t){0}, sizeof(uint64_t)) > 0)
        alarm->rung = false;
}

void alarm_give(struct alarm *alarm)
{
    alarm_silence(alarm);
    lock_take(&spare_lock);
    alarm->next = spare_alarms;
    spare_alarms = alarm;
    lock_drop(&spare_lock);
}

void alarms_forked(void)
{
    spare_alarms = NULL;
    lock_drop(&spare_lock);
}
