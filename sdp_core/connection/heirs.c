#include "sdp_core/connection/heirs.h"

#include <sys/stat.h>

#include "sdp_core/base/process_walk.h"
#include "sdp_core/base/slice.h"

/* `spawned` holds the earliest start of an heir, above a count that makes each spawn change it. It is never 0. */
enum { SINCE_SHIFT = 24 };
#define SPAWN_COUNT_MASK ((UINT64_C(1) << SINCE_SHIFT) - 1)
/* For a new program to close what it does not need. */
#define HEAD_START (10 * MILLISECOND)
/* So much of a long rest counts for later surveys, so that a few spawns in a row need not wait for one. */
#define SAVED_REST (10 * SECOND)
/* A descriptor can change its number, or go to a new child, behind the back of one walk. */
enum { WALKS = 2 };
enum { SEEN_BITS = 16, WORD_BITS = 64 };

static void survey_due(struct timer *timer);

static struct timer timer = {.due = survey_due};
static unsigned spawns; /* under way */

static struct {
    unsigned walks_left; /* 0 between surveys */
    uint64_t since, spent, rests_until, salt;
    struct process_walk walk;
    uint64_t seen[(1 << SEEN_BITS) / WORD_BITS]; /* hashes of inodes; the salt keeps a collision from lasting */
} survey;

void heirs_expect(struct connection *c, uint64_t since)
{
    _Atomic uint64_t *spawned = &connection_outsiders(c)->spawned;
    uint64_t seen = *spawned, next;
    do
        next = (seen ? least(seen >> SINCE_SHIFT, since) : since) << SINCE_SHIFT |
               ((seen & SPAWN_COUNT_MASK) % SPAWN_COUNT_MASK + 1);
    while (!atomic_compare_exchange_weak(spawned, &seen, next));
}

static size_t hash_of(uint64_t inode)
{
    return (inode ^ survey.salt) * UINT64_C(0x9e3779b97f4a7c15) >> (WORD_BITS - SEEN_BITS);
}

static void note_socket(uint64_t inode)
{
    survey.seen[hash_of(inode) / WORD_BITS] |= UINT64_C(1) << hash_of(inode) % WORD_BITS;
}

static bool was_seen(int fd)
{
    struct stat status = {0};
    return SYS(fstat, fd, &status) ||
           survey.seen[hash_of(status.st_ino) / WORD_BITS] >> hash_of(status.st_ino) % WORD_BITS & 1;
}

/* A relative that is in the middle of a spawn has claimed both directions. */
static bool may_judge(const struct connection *c)
{
    return c->mode != MODE_KERNEL && c->mode != MODE_FOREIGN && holders_free_directions(&c->stream.holders);
}

static bool begin_survey(uint64_t now)
{
    survey.since = NEVER;
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        uint64_t spawned = connection_outsiders(c)->spawned;
        c->share.surveyed = may_judge(c) ? spawned : 0;
        if (c->share.surveyed)
            survey.since = least(survey.since, spawned >> SINCE_SHIFT);
    }
    if (survey.since == NEVER)
        return false;
    memset(survey.seen, 0, sizeof survey.seen);
    survey.salt = now;
    survey.spent = 0;
    survey.walks_left = WALKS;
    process_walk_begin(&survey.walk, survey.since, note_socket);
    return true;
}

static void conclude(void)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        uint64_t spawned = c->share.surveyed;
        if (spawned && !c->stream.channel && spawned >> SINCE_SHIFT >= survey.walk.all_known_from &&
            !was_seen(c->stream.fd) && atomic_compare_exchange_strong(&connection_outsiders(c)->spawned, &spawned, 0)) {
            c->policy.not_before = c->policy.attempts = 0;
            c->stream.in.count_is_stale = c->stream.out.count_is_stale = true;
        }
    }
}

static void survey_due(struct timer *unused)
{
    (void)unused;
    uint64_t began = clock_now();
    if (!service_may_open(false)) {
        timer_postpone(&timer);
        return;
    }
    if (!survey.walks_left && (spawns || !begin_survey(began)))
        return;
    if (!process_walk_on(&survey.walk))
        survey.walks_left--;
    uint64_t now = clock_now();
    survey.spent += slice_cost(began, now);
    if (survey.walks_left) {
        timer_set(&timer, now);
        return;
    }
    conclude();
    /* A hundredth of the time at most, in the long run. */
    survey.rests_until = most(survey.rests_until, now - least(now, SAVED_REST)) + 100 * survey.spent;
}

static void ask_for_survey(void)
{
    if (!timer.at && !survey.walks_left)
        timer_set(&timer, most(survey.rests_until, clock_now() + HEAD_START));
}

void heirs_begin_spawn(void)
{
    spawns++;
}

/* The sooner the survey, the fewer processes of other users have begun, which it could not look into. */
void heirs_end_spawn(bool has_heirs)
{
    if (spawns && !--spawns && has_heirs && service_running())
        ask_for_survey();
}

bool heirs_are_coming(void)
{
    return spawns;
}

enum reason heirs_obstacle(struct connection *c)
{
    if (!connection_outsiders(c)->spawned)
        return REASON_NONE;
    ask_for_survey();
    return REASON_EXEC;
}

void heirs_retire(void)
{
    if (survey.walks_left)
        process_walk_end(&survey.walk);
    survey.walks_left = 0;
    timer_set(&timer, NEVER);
}

void heirs_forked(void)
{
    spawns = survey.walks_left = 0;
    survey.rests_until = 0;
}
