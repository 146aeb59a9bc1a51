/* A descriptor that ends one thread's sleep. They are kept for reuse. */
#ifndef SDP_SLEEP_ALARM_H
#define SDP_SLEEP_ALARM_H

#include <stdatomic.h>
#include <stdbool.h>

struct alarm {
    int fd;
    atomic_bool rung;
    struct alarm *next;
};

struct alarm *alarm_take(void); /* NULL if descriptors are short */
void alarm_ring(struct alarm *alarm);
void alarm_silence(struct alarm *alarm);
void alarm_give(struct alarm *alarm);
bool alarm_open(struct alarm *alarm); /* for one that is part of something else; under the control lock */

void alarms_forked(void);

#endif
