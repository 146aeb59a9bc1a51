/* Under `zcopy_threshold = "auto"`: whether a large send is copied. For each class of sizes, a trial times a stretch of
 * sends the way that is in use, and then one the other way. A send's time lasts until the next begins, so it includes
 * the reader's share of the work. No I/O happens here. */
#ifndef SDP_VERBS_ZCOPY_CHOICE_H
#define SDP_VERBS_ZCOPY_CHOICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LEAST_AUTO_ZCOPY = 64 << 10, SIZE_CLASSES = 7 }; /* each class begins at twice the last */

struct sends {
    uint64_t bytes, time;
};

struct size_class {
    struct sends all, slowest; /* of this phase */
    float cost;                /* the time for a byte, the way that is in use */
    uint16_t rest;             /* in stretches */
    uint8_t phase;
    bool zero_copies, lost_last_trial;
};

/* Zeroed at first. */
struct zcopy_choice {
    struct size_class classes[SIZE_CLASSES];
    uint64_t began;
    size_t count; /* of the send that began then */
};

/* For each send of LEAST_AUTO_ZCOPY or more, as it begins. `peer` is a number for the other process: a later choice for
 * it starts from this one's verdicts. `window` is how much a copy can run ahead of the reader. */
bool zcopy_choose(struct zcopy_choice *choice, uint64_t peer, size_t count, size_t window, uint64_t now);

#endif
