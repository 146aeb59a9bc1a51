/* What ends one thread's sleep: a descriptor, or a futex. Those with a descriptor are kept for reuse, and their memory
 * is never unmapped. */
#ifndef SDP_SLEEP_ALARM_H
#define SDP_SLEEP_ALARM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct doorbell;

struct alarm {
    int fd;
    atomic_bool rung;
    struct alarm *next;

    /* See doorbell.h. The owner sleeps on each doorbell that `watch` accepts, until `lease` changes. */
    bool (*watch)(void *owner, struct doorbell *doorbell);
    void *owner;
    _Atomic uint64_t lease;

    /* For one sleep on one channel, whose path supplies the word. It must be rung before the word is unmapped. */
    bool is_futex;
    _Atomic uint32_t *_Atomic word;
    uint32_t seen; /* the word's value before the sleeper looked at the rings */
};

struct alarm *alarm_take(void); /* NULL if descriptors are short */
void alarm_ring(struct alarm *alarm);
void alarm_silence(struct alarm *alarm);
void alarm_give(struct alarm *alarm);

/* Ends all sleeps on the word, also one that is about to begin. */
void futex_ring(_Atomic uint32_t *word);

/* A sleeper has lately gone without one, as the budget of descriptors was spent. */
bool alarms_are_short(void);

/* The rest need the control lock. These two are for an alarm that is part of something else. */
bool alarm_open(struct alarm *alarm);
void alarm_close(struct alarm *alarm);

void alarms_close_spares(void);
void alarms_forked(void);

#endif
