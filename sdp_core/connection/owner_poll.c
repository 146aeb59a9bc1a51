#include "sdp_core/connection/owner_poll.h"

#include <fcntl.h>

#include "sdp_core/connection/activity.h"

#define IDLE_TIME (3 * SECOND)
/* A close that the library does not see drops the lock too, until the owner's next poll. */
#define UNLOCKED_TIME (300 * MILLISECOND)

static void poll_all(struct timer *timer);

static LIST_HEAD(, connection) polled;
static struct timer next_poll = {.due = poll_all};

/* One byte for each turn, far below the marks of marks.h. */
static bool lock_turn(const struct connection *c)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = c->stream.holders.turn, .l_len = 1};
    return stream_has_socket(&c->stream) && !SYS(fcntl, c->stream.fd, F_SETLK, &lock);
}

static void poll_one(struct connection *c, uint64_t now)
{
    struct owner_poll *poll = &c->share.poll;
    uint32_t word = c->stream.holders.record->word;
    uint64_t activity = activity_total(c);
    if (activity != poll->activity)
        poll->active_at = now;
    poll->activity = activity;
    if (!holders_name_us(&c->stream.holders, word)) {
        owner_poll_end(c);
        work_schedule(&c->stream.work);
        return;
    }
    lock_turn(c);
    if (word & HOLDERS_WANTED || !holders_are_several(&c->stream.holders))
        work_schedule(&c->stream.work);
    else if (c->stream.channel && now - poll->active_at >= IDLE_TIME)
        stream_give_way(&c->stream, REASON_SHARED);
}

static void poll_all(struct timer *timer)
{
    uint64_t now = clock_now();
    list_for_each (c, LIST_FIRST(&polled), share.poll.link.le_next)
        poll_one(c, now);
    timer_set(timer, LIST_EMPTY(&polled) ? NEVER : now + OWNER_CHECK_TIME / 2);
}

bool owner_poll_begin(struct connection *c)
{
    if (!lock_turn(c))
        return false;
    c->share.poll.active_at = clock_now();
    if (!c->share.poll.link.le_prev)
        LIST_INSERT_HEAD(&polled, c, share.poll.link);
    if (!next_poll.at)
        timer_set(&next_poll, c->share.poll.active_at + OWNER_CHECK_TIME / 2);
    return true;
}

void owner_poll_end(struct connection *c)
{
    if (c->share.poll.link.le_prev)
        LIST_REMOVE(c, share.poll.link);
    c->share.poll.link.le_prev = NULL;
}

static void say_polled(struct connection *c, bool is_polled)
{
    struct holders *h = &c->stream.holders;
    uint32_t seen = h->record->word;
    while (holders_name_us(h, seen) &&
           !atomic_compare_exchange_weak(&h->record->word, &seen,
                                         is_polled ? seen | HOLDERS_POLLED : seen & ~(uint32_t)HOLDERS_POLLED))
        continue;
}

void owner_poll_before_close(struct connection *c)
{
    if (c->share.poll.link.le_prev)
        say_polled(c, false);
}

void owner_poll_after_close(struct connection *c)
{
    if (!c->share.poll.link.le_prev)
        return;
    lock_turn(c);
    say_polled(c, true);
}

void owner_poll_forked(void)
{
    while (!LIST_EMPTY(&polled))
        owner_poll_end(LIST_FIRST(&polled));
}

bool owner_poll_has_died(struct connection *c, uint32_t turn)
{
    struct owner_poll *poll = &c->share.poll;
    struct flock lock = {.l_type = F_WRLCK, .l_start = turn, .l_len = 1};
    if (SYS(fcntl, c->stream.fd, F_GETLK, &lock) || lock.l_type != F_UNLCK) {
        poll->unlocked_turn = 0;
        return false;
    }
    if (poll->unlocked_turn != turn)
        poll->unlocked_since = clock_now();
    poll->unlocked_turn = turn;
    return clock_now() - poll->unlocked_since >= UNLOCKED_TIME;
}
