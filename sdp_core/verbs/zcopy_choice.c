#include "sdp_core/verbs/zcopy_choice.h"

#include <stdatomic.h>

#include "sdp_core/base/sys.h"

enum { LEAST_STRETCH = 2 << 20, SENDS_A_STRETCH = 4, REST_GROWTH = 8, LONGEST_REST = 64, PEER_BITS = 8 };
/* By published costs zero-copy begins to win about here. */
enum { FIRST_GUESS = 1 << 20 };

#define FAR_BEHIND 1.5F

enum phase { UNUSED, RESTING, TIMING, CHANGING, TIMING_OTHER };

/* The top of a peer's hash, and in the low bits which classes zero-copy. A race only loses a verdict. */
static _Atomic uint64_t verdicts[1 << PEER_BITS];

static unsigned class_of(size_t count)
{
    return (unsigned)least((size_t)(63 - __builtin_clzll(count / LEAST_AUTO_ZCOPY)), SIZE_CLASSES - 1);
}

static uint64_t hash_of(uint64_t peer)
{
    return (peer * UINT64_C(0x9e3779b97f4a7c15) >> SIZE_CLASSES | 1) << SIZE_CLASSES;
}

static uint64_t recall(uint64_t peer)
{
    uint64_t hash = hash_of(peer), found = verdicts[hash >> (64 - PEER_BITS)];
    return (found ^ hash) >> SIZE_CLASSES ? hash | ((1U << SIZE_CLASSES) - (1U << class_of(FIRST_GUESS))) : found;
}

static void remember(uint64_t peer, unsigned index, bool zero_copies)
{
    uint64_t entry = (recall(peer) & ~(UINT64_C(1) << index)) | (uint64_t)zero_copies << index;
    verdicts[entry >> (64 - PEER_BITS)] = entry;
}

static void enter(struct size_class *sizes, enum phase phase)
{
    sizes->phase = (uint8_t)phase;
    sizes->all = sizes->slowest = (struct sends){0};
}

/* The slowest send is left out, as the program may have paused after it. */
static float cost_of(const struct size_class *sizes, size_t least_bytes)
{
    return (float)(sizes->all.time - sizes->slowest.time) /
           (float)(most(sizes->all.bytes, least_bytes) - sizes->slowest.bytes);
}

/* Noise can decide a trial, so it takes two in a row to change the way. */
static void end_trial(struct size_class *sizes, bool other_won)
{
    bool changes = other_won && sizes->lost_last_trial;
    sizes->zero_copies ^= changes;
    sizes->lost_last_trial = other_won && !changes;
    sizes->rest = (uint16_t)(sizes->lost_last_trial ? 1 : least((size_t)sizes->rest * REST_GROWTH, LONGEST_REST));
    enter(sizes, RESTING);
}

static void advance(struct size_class *sizes, size_t stretch, size_t window)
{
    if (sizes->phase == RESTING && sizes->all.bytes >= sizes->rest * stretch) {
        enter(sizes, TIMING);
    } else if (sizes->phase == TIMING && sizes->all.bytes >= stretch) {
        sizes->cost = cost_of(sizes, stretch);
        enter(sizes, CHANGING);
    } else if (sizes->phase == CHANGING && sizes->all.bytes >= window) { /* the ring has filled, or emptied */
        enter(sizes, TIMING_OTHER);
    } else if (sizes->phase == TIMING_OTHER) {
        /* It would lose even if the rest took no time, or it is far behind. */
        bool has_lost = cost_of(sizes, stretch) >= sizes->cost ||
                        (sizes->all.bytes > sizes->slowest.bytes && cost_of(sizes, 0) >= FAR_BEHIND * sizes->cost);
        if (has_lost || sizes->all.bytes >= stretch)
            end_trial(sizes, !has_lost);
    }
}

static void account_for_last_send(struct zcopy_choice *choice, uint64_t peer, size_t window, uint64_t now)
{
    unsigned index = class_of(choice->count);
    struct size_class *sizes = &choice->classes[index];
    bool before = sizes->zero_copies;
    struct sends last = {least(choice->count, (size_t)LEAST_AUTO_ZCOPY << SIZE_CLASSES), now - choice->began};
    if (last.bytes < choice->count) /* so that a stretch has several sends */
        last.time = (uint64_t)((float)last.time * (float)last.bytes / (float)choice->count);
    sizes->all.bytes += last.bytes;
    sizes->all.time += last.time;
    if (last.time >= sizes->slowest.time)
        sizes->slowest = last;
    advance(sizes, most(LEAST_STRETCH, (size_t)SENDS_A_STRETCH * LEAST_AUTO_ZCOPY << index), window);
    if (sizes->zero_copies != before)
        remember(peer, index, sizes->zero_copies);
}

bool zcopy_choose(struct zcopy_choice *choice, uint64_t peer, size_t count, size_t window, uint64_t now)
{
    if (choice->count)
        account_for_last_send(choice, peer, window, now);
    choice->began = now;
    choice->count = count;
    unsigned index = class_of(count);
    struct size_class *sizes = &choice->classes[index];
    if (sizes->phase == UNUSED)
        *sizes = (struct size_class){.phase = RESTING, .rest = 1, .zero_copies = recall(peer) >> index & 1};
    return sizes->zero_copies != (sizes->phase >= CHANGING);
}
