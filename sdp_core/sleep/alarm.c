#include "sdp_core/sleep/alarm.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/eventfd.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/lock.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/sys.h"

#define SHORTAGE_TIME (5 * SECOND)

static struct pool pool = {.size = sizeof(struct alarm)};
static _Atomic uint64_t short_until;
static struct lock spare_lock;
static struct alarm *spare_alarms;

bool alarm_open(struct alarm *alarm)
{
    alarm->rung = false;
    if (own_fd_adopt(&alarm->fd, SYS(eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK)))
        return true;
    if (!own_fd_room())
        short_until = clock_now() + SHORTAGE_TIME;
    return false;
}

void alarm_close(struct alarm *alarm)
{
    alarm->lease++;
    own_fd_close(&alarm->fd);
}

static struct alarm *take_spare(void)
{
    lock_take(&spare_lock);
    struct alarm *alarm = spare_alarms;
    if (alarm)
        spare_alarms = alarm->next;
    lock_drop(&spare_lock);
    return alarm;
}

struct alarm *alarm_take(void)
{
    struct alarm *alarm = take_spare();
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

void futex_ring(_Atomic uint32_t *word)
{
    ++*word;
    SYS(futex, word, FUTEX_WAKE, INT_MAX);
}

void alarm_ring(struct alarm *alarm)
{
    if (alarm->rung || atomic_exchange(&alarm->rung, true))
        return;
    /* Set `rung`, then look for a word; the sleeper gets its word, then looks at `rung`. */
    if (!alarm->is_futex)
        SYS(write, alarm->fd, &(uint64_t){1}, sizeof(uint64_t));
    else if (alarm->word)
        futex_ring(alarm->word);
}

void alarm_silence(struct alarm *alarm)
{
    /* If the ringer has yet to write, the alarm stays rung. */
    if (alarm->rung && SYS(read, alarm->fd, &(uint64_t){0}, sizeof(uint64_t)) > 0)
        alarm->rung = false;
}

void alarm_give(struct alarm *alarm)
{
    alarm->lease++;
    alarm_silence(alarm);
    lock_take(&spare_lock);
    alarm->next = spare_alarms;
    spare_alarms = alarm;
    lock_drop(&spare_lock);
}

bool alarms_are_short(void)
{
    return short_until && clock_now() < short_until;
}

void alarms_close_spares(void)
{
    for (struct alarm *alarm; (alarm = take_spare());) {
        alarm_close(alarm);
        pool_give(&pool, alarm);
    }
}

void alarms_forked(void)
{
    short_until = 0;
    spare_alarms = NULL;
    lock_drop(&spare_lock);
}
