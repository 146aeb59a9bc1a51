#include "sdp_core/share.h"

#include <linux/futex.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "sdp_core/base/control.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/drive.h"
#include "sdp_core/leave.h"
#include "sdp_core/move.h"
#include "sdp_core/plain.h"
#include "sdp_core/stream.h"

enum { OWNED = 1, WANTED = 2, PINNED = 4, HOLDER = 8 };
#define OWNER_CHECK_TIME (20 * MILLISECOND)

/* The words of the connections that one fork shared first. */
struct share {
    _Atomic uint32_t *words;
    size_t size, users; /* users: this process's connections */
};

static void bell_rang(struct watch *watch, uint32_t events);

static struct pool shares = {.size = sizeof(struct share)};
/* A socket pair: children ring one end, and learn from its hang-up that we have died. */
static struct watch bell = {.fd = -1, .ready = bell_rang};
static int *bell_push;
static struct pool pushes = {.size = sizeof(uint64_t)};

static void bell_rang(struct watch *watch, uint32_t events)
{
    (void)events;
    char rings[256];
    SYS(read, watch->fd, rings, sizeof rings);
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        if (share_is_wanted(c))
            errand_request(&c->errand);
}

void share_retire(void)
{
    watch_close(&bell);
    if (bell_push)
        own_fd_close(bell_push);
}

bool share_prepare(void)
{
    int ends[2] = {-1, -1};
    if (bell.fd >= 0)
        return true;
    if (!bell_push && !(bell_push = pool_take(&pushes)))
        return false;
    SYS(socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends);
    bool listens = own_fd_adopt(&bell.fd, ends[0]);
    if (!own_fd_adopt(bell_push, ends[1]) || !listens || !watch_set(&bell, EPOLLIN)) {
        share_retire();
        return false;
    }
    own_fd_bequeath(*bell_push);
    return true;
}

static struct share *map_share(size_t count)
{
    struct share *share = pool_take(&shares);
    if (!share)
        return NULL;
    *share = (struct share){.size = count * sizeof *share->words};
    share->words = mmap(NULL, share->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (share->words != MAP_FAILED)
        return share;
    pool_give(&shares, share);
    return NULL;
}

static bool goes_to_child(const struct connection *c)
{
    return c->mode != MODE_KERNEL && c->descriptors;
}

void share_before_fork(void)
{
    size_t unshared = 0;
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        unshared += goes_to_child(c) && !c->share;
    struct share *share = NULL;
    if (unshared && !(share = map_share(unshared))) {
        leave_all_unaided(REASON_RESOURCES);
        return;
    }
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (!goes_to_child(c))
            continue;
        if (!c->share && share) {
            c->share = share;
            c->share_word = &share->words[share->users++];
            *c->share_word = HOLDER | (connection_is_on_tcp(c) ? 0U : OWNED) | (c->pinned ? PINNED : 0U);
        }
        *c->share_word += HOLDER;
    }
}

static void unshare_connection(struct connection *c)
{
    if (c->share && !--c->share->users) {
        munmap((void *)c->share->words, c->share->size);
        pool_give(&shares, c->share);
    }
    c->share = NULL;
    c->share_word = NULL;
}

/* Whatever the parent's other threads were doing, they are not here to finish it. */
static void forget_parents_work(struct connection *c)
{
    lock_drop(&c->in.lock);
    lock_drop(&c->out.lock);
    lock_drop(&c->watch_lock);
    LIST_INIT(&c->watchers);
    plain_forget_calls(&c->in);
    plain_forget_calls(&c->out);
    stream_drop_early(c);
    c->in.fast = c->out.fast = NULL;
    c->channel = c->attempt = NULL;
    c->wants_attempt = c->eager = false;
    c->dialling = c->catching_up = c->blocking.known = false;
    c->borrowed = (struct borrowed){0};
    c->followed_events = 0;
    c->shut_wanted = 0;
    c->returning = REASON_NONE;
    c->return_deadline = 0;
    c->references = 1;
}

void share_in_child(void)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (c->mode != MODE_FOREIGN)
            c->owner_bell = bell_push;
        forget_parents_work(c);
        if (!c->descriptors) {
            c->fd_is_own = false;
            unshare_connection(c);
            connection_release(c);
        } else if (c->mode != MODE_KERNEL) {
            c->mode = MODE_FOREIGN;
        }
    }
    bell = (struct watch){.fd = -1, .ready = bell_rang};
    bell_push = NULL;
}

bool share_has_others(const struct connection *c)
{
    return c->share && *c->share_word >= 2 * HOLDER;
}

bool share_is_wanted(const struct connection *c)
{
    return c->share && *c->share_word & WANTED && !connection_is_on_tcp(c);
}

enum reason share_take(struct connection *c)
{
    if (!c->share)
        return REASON_NONE;
    uint32_t word = *c->share_word;
    if (c->insisting) {
        *c->share_word |= OWNED;
    } else if (word & PINNED) {
        c->pinned = REASON_SHARED;
        return REASON_SHARED;
    } else if (word >= 2 * HOLDER) {
        return REASON_SHARED;
    } else {
        unshare_connection(c);
        connection_lock(c);
        c->in.count_is_stale = c->out.count_is_stale = true;
        connection_unlock(c);
    }
    return REASON_NONE;
}

void share_give_up(struct connection *c)
{
    if (c->share && c->mode != MODE_FOREIGN && atomic_fetch_and(c->share_word, ~(uint32_t)(OWNED | WANTED)) & WANTED)
        SYS(futex, c->share_word, FUTEX_WAKE, INT32_MAX);
}

void share_pin(struct connection *c)
{
    if (c->share)
        *c->share_word |= PINNED;
}

void share_let_go(struct connection *c)
{
    if (c->share)
        *c->share_word -= HOLDER;
    unshare_connection(c);
}

void share_count_all(int change)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        if (c->share)
            *c->share_word += (uint32_t)(change * HOLDER);
}

static int owner_bell_of(const struct connection *c)
{
    return c->owner_bell ? *c->owner_bell : -1;
}

void share_ask(struct connection *c)
{
    if (*c->share_word & OWNED && !(atomic_fetch_or(c->share_word, WANTED) & WANTED))
        SYS(sendto, owner_bell_of(c), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void share_await(struct connection *c, uint64_t deadline)
{
    enum reason failure = REASON_NONE;
    while (c->mode == MODE_FOREIGN && !failure) {
        bool owner_is_gone = sys_poll_now(owner_bell_of(c), 0) & POLLHUP;
        _Atomic uint32_t *word = c->share_word;
        uint32_t seen = *word;
        if (!(seen & OWNED))
            break;
        if (owner_is_gone || clock_now() >= deadline) {
            failure = owner_is_gone ? REASON_OWNER_GONE : REASON_UNSETTLED;
        } else {
            struct timespec slice = clock_timespec(OWNER_CHECK_TIME);
            control_unlock();
            SYS(futex, word, FUTEX_WAIT, seen, &slice);
            control_lock();
        }
    }
    if (c->mode != MODE_FOREIGN)
        return;
    if (failure) {
        connection_lock(c);
        drive_reset(c, failure);
        connection_unlock(c);
        c->pinned = c->reason = failure;
    }
    if (c->countdown > c->decision.move_after && c->connected)
        c->countdown = c->decision.move_after;
    c->not_before = c->attempts = 0;
    c->mode = c->pinned ? MODE_KERNEL : MODE_PLAIN;
}

void share_claim_slowly(struct connection *c)
{
    control_lock();
    if (c->mode == MODE_FOREIGN && connection_hold(c)) {
        share_ask(c);
        share_await(c, clock_now() + LEAVE_TIME + conf_settings()->move_deadline_ms * MILLISECOND);
        connection_release(c);
    }
    control_unlock();
}
