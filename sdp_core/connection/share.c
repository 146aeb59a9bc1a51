#include "sdp_core/connection/share.h"

#include <linux/futex.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "sdp_core/base/control.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/plain.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/io/data_calls.h"
#include "sdp_core/poll/epoll_set.h"
#include "sdp_core/process/process.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/flow_monitor.h"
#include "sdp_core/stream/holders.h"

#define OWNER_CHECK_TIME (20 * MILLISECOND)
/* An owner that has not answered by then is stopped. */
#define ANSWER_TIME (300 * MILLISECOND)
/* A return that takes longer is left to a service thread. */
#define UNAIDED_TIME (50 * MILLISECOND)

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

static bool is_wanted(const struct connection *c)
{
    return c->share && *c->share_word & HOLDERS_WANTED && !connection_is_on_tcp(c) && !c->awaits_owner;
}

static void bell_rang(struct watch *watch, uint32_t events)
{
    (void)events;
    char rings[256];
    SYS(read, watch->fd, rings, sizeof rings);
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        if (is_wanted(c))
            work_schedule(&c->work);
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
    own_fd_keep_in_children(*bell_push);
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

static void share_channel_with_children(struct connection *c)
{
    if (!c->channel || !c->channel->path->share_with_children)
        return;
    connection_lock(c);
    if (holders_begin_use(c)) {
        c->channel->path->share_with_children(c->channel);
        options_note_linger(c);
        c->children_have_channel = true;
        drive_open_sending_lane(c);
        holders_end_use(c);
    }
    connection_unlock(c);
}

void share_before_fork(void)
{
    size_t unshared = 0;
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        unshared += goes_to_child(c) && !c->share;
    struct share *share = NULL;
    if (unshared && !(share = map_share(unshared))) {
        return_all_unaided(REASON_RESOURCES);
        return;
    }
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (!goes_to_child(c))
            continue;
        if (!c->share && share) {
            c->share = share;
            c->share_word = &share->words[share->users++];
            *c->share_word =
                HOLDERS_ONE | (connection_is_on_tcp(c) ? 0U : HOLDERS_OWNED) | (c->tcp_only ? HOLDERS_TCP_ONLY : 0U);
        }
        *c->share_word += HOLDERS_ONE;
        share_channel_with_children(c);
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
    if (c->channel && c->channel->path->share_with_children)
        c->inherited = c->channel;
    c->channel = c->attempt = NULL;
    c->wants_attempt = c->eager = false;
    c->dialling = c->awaits_owner = c->children_have_channel = c->blocking.known = false;
    c->overrides = (struct overrides){.linger = c->overrides.linger};
    c->followed_events = 0;
    c->shut_wanted = 0;
    c->returning = REASON_NONE;
    c->awaited_since = 0;
    c->references = 1;
}

void share_in_child(void)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (c->mode != MODE_FOREIGN && !c->awaits_owner)
            c->owner_bell = bell_push;
        forget_parents_work(c);
        if (!c->descriptors) {
            c->fd_is_own = false;
            share_disown_channel(c);
            unshare_connection(c);
            connection_release(c);
        } else if (c->mode != MODE_KERNEL) {
            c->mode = MODE_FOREIGN;
        }
    }
    bell = (struct watch){.fd = -1, .ready = bell_rang};
    bell_push = NULL;
}

bool share_answer(struct connection *c)
{
    if (!is_wanted(c))
        return false;
    *c->share_word |= HOLDERS_ANSWERED;
    return true;
}

enum reason share_take(struct connection *c)
{
    if (!c->share)
        return REASON_NONE;
    uint32_t word = *c->share_word;
    if (c->move_required) {
        *c->share_word |= HOLDERS_OWNED;
    } else if (word & HOLDERS_TCP_ONLY) {
        c->tcp_only = REASON_SHARED;
        return REASON_SHARED;
    } else if (word >= 2 * HOLDERS_ONE) {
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
    const uint32_t marks = HOLDERS_OWNED | HOLDERS_WANTED | HOLDERS_ANSWERED;
    if (c->share && c->mode != MODE_FOREIGN && atomic_fetch_and(c->share_word, ~marks) & HOLDERS_WANTED)
        SYS(futex, c->share_word, FUTEX_WAKE, INT32_MAX);
}

void share_keep_on_tcp(struct connection *c)
{
    if (c->share)
        *c->share_word |= HOLDERS_TCP_ONLY;
}

void share_let_go(struct connection *c)
{
    if (c->share)
        *c->share_word -= HOLDERS_ONE;
    unshare_connection(c);
}

void share_count_all(int change)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        if (c->share)
            *c->share_word += (uint32_t)(change * HOLDERS_ONE);
}

void share_disown_channel(struct connection *c)
{
    if (c->inherited)
        c->inherited->path->disown(c->inherited);
    c->inherited = NULL;
}

static int owner_bell_of(const struct connection *c)
{
    return c->owner_bell ? *c->owner_bell : -1;
}

static bool owner_is_gone(const struct connection *c)
{
    return sys_poll_now(owner_bell_of(c), 0) & POLLHUP;
}

static void ask_owner(struct connection *c)
{
    if (*c->share_word & HOLDERS_OWNED && !(atomic_fetch_or(c->share_word, HOLDERS_WANTED) & HOLDERS_WANTED)) {
        SYS(sendto, owner_bell_of(c), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
        c->asked_owner_at = clock_now();
    }
}

static void end_waiting(struct connection *c, enum reason failure)
{
    share_disown_channel(c);
    connection_lock(c);
    c->awaits_owner = false;
    c->cookie = c->cookie ? c->cookie : tcp_cookie(c->fd);
    if (failure)
        drive_reset(c, failure);
    drive_shut_down(c);
    connection_unlock(c);
    if (failure)
        c->tcp_only = c->reason = failure;
    if (c->countdown > c->decision.move_after && c->connected)
        c->countdown = c->decision.move_after;
    c->not_before = c->attempts = 0;
    if (c->mode == MODE_FOREIGN)
        c->mode = c->tcp_only ? MODE_KERNEL : MODE_PLAIN;
}

static bool take_over(struct connection *c)
{
    uint32_t seen = *c->share_word;
    if (!c->inherited || process_is_vfork_child() || !(seen & HOLDERS_STEADY) ||
        !atomic_compare_exchange_strong(c->share_word, &seen,
                                        (seen & ~(uint32_t)(HOLDERS_STEADY | HOLDERS_WANTED)) | HOLDERS_TAKEN))
        return false;
    struct channel *channel = c->inherited;
    c->inherited = NULL;
    c->owner_bell = NULL;
    c->returning = REASON_SHARED;
    c->mode = MODE_MANAGED;
    epoll_sets_follow(c);
    connection_lock(c);
    c->awaits_owner = false;
    channel->path->take_over(channel);
    drive_attach(c, channel);
    options_inherit_linger(c);
    machine_resume(&c->machine);
    c->in.tcp_bytes = channel->in.start;
    connection_unlock(c);
    return true;
}

/* Most returns are over in microseconds, and the child is spared a thread. */
static void return_taken_channel(struct connection *c)
{
    uint64_t deadline = clock_now() + UNAIDED_TIME;
    for (move_process(c); c->channel && clock_now() < deadline; move_process(c))
        sys_sleep(50 * MICROSECOND);
    if (!c->channel)
        return;
    connection_lock(c);
    drive_follow(c, 0);
    connection_unlock(c);
    if (service_start()) {
        move_process(c);
        return;
    }
    for (return_begin(c, REASON_SHARED, false); c->channel; move_process(c))
        sys_sleep(MILLISECOND);
}

/* A child that took over has no bell, so it polls for requests, and its silence is the only sign of its death. */
uint64_t takeover_process(struct connection *c, uint64_t now)
{
    if (!c->awaits_owner || c->channel)
        return c->channel && c->share && !c->children_have_channel && c->returning ? now + OWNER_CHECK_TIME : NEVER;
    uint32_t word = *c->share_word;
    bool is_overdue = c->awaited_since && now >= c->awaited_since + RETURN_TIME;
    bool is_silent = !c->owner_bell && word & HOLDERS_WANTED && now >= c->asked_owner_at + 2 * RETURN_TIME;
    if (!(word & HOLDERS_OWNED)) {
        end_waiting(c, REASON_NONE);
    } else if (c->returning == REASON_CLOSED && !c->shut_wanted) { /* the owner keeps it */
        c->awaits_owner = false;
        c->mode = MODE_FOREIGN;
    } else if (take_over(c)) {
        return now;
    } else if (owner_is_gone(c) || is_overdue || is_silent) {
        end_waiting(c, owner_is_gone(c) ? REASON_OWNER_GONE : REASON_UNSETTLED);
    } else if (c->awaited_since || !LIST_EMPTY(&c->watchers)) {
        ask_owner(c);
    }
    return c->awaits_owner ? now + OWNER_CHECK_TIME : NEVER;
}

/* Drops the lock meanwhile. False if the owner seems stopped. */
static bool await_owner(struct connection *c, uint64_t patience)
{
    uint64_t began = clock_now(), longest = RETURN_TIME + conf_settings()->move_deadline_ms * MILLISECOND;
    for (uint64_t waited = 0; c->mode == MODE_FOREIGN; waited = clock_now() - began) {
        bool is_gone = owner_is_gone(c);
        /* Only the owner can put its registrations back into an inherited epoll set without a race. */
        if ((LIST_EMPTY(&c->registrations) || is_gone || waited >= OWNER_CHECK_TIME) && take_over(c)) {
            return_taken_channel(c);
            break;
        }
        ask_owner(c);
        _Atomic uint32_t *word = c->share_word;
        uint32_t seen = *word;
        if (!(seen & HOLDERS_OWNED)) {
            end_waiting(c, REASON_NONE);
        } else if (is_gone || waited >= longest) {
            end_waiting(c, is_gone ? REASON_OWNER_GONE : REASON_UNSETTLED);
        } else if (waited >= patience && !(seen & HOLDERS_ANSWERED)) {
            return false;
        } else {
            control_wait_on(word, seen, OWNER_CHECK_TIME);
        }
    }
    return true;
}

void share_claim_slowly(struct connection *c)
{
    control_lock();
    if (connection_hold(c)) {
        if (c->awaits_owner) {
            ask_owner(c);
        } else if (!await_owner(c, ANSWER_TIME) && !process_is_vfork_child() && service_start()) {
            c->awaits_owner = true;
            c->mode = MODE_MANAGED;
            epoll_sets_follow(c);
        } else {
            await_owner(c, NEVER);
        }
        if (c->awaits_owner)
            move_process(c);
        connection_release(c);
    }
    control_unlock();
}
