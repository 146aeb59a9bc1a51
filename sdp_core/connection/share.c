#include "sdp_core/connection/share.h"

#include <linux/futex.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/seccomp.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/connection/heirs.h"
#include "sdp_core/connection/marks.h"
#include "sdp_core/connection/owner_poll.h"
#include "sdp_core/stream/drive.h"

/* The records of the connections that one fork shared first. */
struct share_page {
    struct holders_record *records;
    size_t size, users; /* users: this process's connections */
};

static void bell_rang(struct watch *watch, uint32_t events);

static struct pool shares = {.size = sizeof(struct share_page)};
/* A socket pair: children ring one end, and learn from its hang-up that we have died. */
static struct watch bell = {.fd = -1, .ready = bell_rang};
static int *bell_push;
static struct pool pushes = {.size = sizeof(uint64_t)};

static uint32_t word_of(const struct connection *c)
{
    return c->share.page ? c->stream.holders.record->word : 0;
}

static bool is_owner(const struct connection *c)
{
    return holders_name_us(&c->stream.holders, word_of(c));
}

static bool is_wanted(const struct connection *c)
{
    return word_of(c) & HOLDERS_WANTED && is_owner(c) && !connection_is_on_tcp(c);
}

static void bell_rang(struct watch *watch, uint32_t events)
{
    (void)events;
    char rings[256];
    SYS(read, watch->fd, rings, sizeof rings);
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        if (is_wanted(c) || word_of(c) & HOLDERS_TAKEN)
            work_schedule(&c->stream.work);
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

static struct share_page *map_share(size_t count)
{
    struct share_page *share = pool_take(&shares);
    if (!share)
        return NULL;
    *share = (struct share_page){.size = count * sizeof *share->records};
    share->records = mmap(NULL, share->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (share->records != MAP_FAILED)
        return share;
    pool_give(&shares, share);
    return NULL;
}

static bool goes_to_child(const struct connection *c)
{
    return c->mode != MODE_KERNEL && c->descriptors;
}

static void share_channel_with_children(struct stream *s)
{
    if (!s->channel || !s->channel->path->share_with_children)
        return;
    stream_lock(s);
    if (holders_begin_use(&s->holders)) {
        s->channel->path->share_with_children(s->channel);
        overrides_note_linger(&s->overrides, s->fd);
        s->holders.children_have_channel = true;
        drive_open_sending_lane(s);
        holders_end_use(&s->holders, &s->machine);
    }
    stream_unlock(s);
}

static void copy_outsiders(struct outsiders *to, const struct outsiders *from)
{
    to->mark = from->mark;
    to->spawned = from->spawned;
    to->are_unknown = from->are_unknown;
}

static void begin_sharing(struct connection *c, struct share_page *page)
{
    struct stream *s = &c->stream;
    struct holders_record *record = &page->records[page->users++];
    uint32_t word = c->tcp_only ? HOLDERS_TCP_ONLY : 0U;
    if (!connection_is_on_tcp(c))
        word = holders_next_turn(word) | (s->channel || s->move_required || s->dialling ? 0U : HOLDERS_TRYING);
    record->word = word;
    record->count = record->readers = record->writers = 1;
    copy_outsiders(&record->outsiders, &c->share.outsiders);
    c->share.page = page;
    s->holders.record = record;
    s->holders.turn = holders_turn(word);
}

static void count_claims(struct holders_record *record, unsigned directions, int change)
{
    if (directions & READING)
        record->readers += (unsigned)change;
    if (directions & WRITING)
        record->writers += (unsigned)change;
}

static void drop_claims(struct holders *h)
{
    count_claims(h->record, BOTH_WAYS & ~atomic_exchange(&h->unclaimed, BOTH_WAYS), -1);
}

/* A call counts itself and then looks at the claims, so we change those and then look for calls. */
static void drop_unused_claims(struct connection *c)
{
    struct stream *s = &c->stream;
    if (c->tcp_only || heirs_are_coming() || !LIST_EMPTY(&s->watchers.registrations) || s->holders.awaits_owner ||
        s->move_required || s->dialling || s->shut_wanted)
        return;
    unsigned unclaimed = atomic_exchange(&s->holders.unclaimed, BOTH_WAYS);
    if (c->references > 1 || !direction_is_quiet(&s->in) || !direction_is_quiet(&s->out))
        s->holders.unclaimed = unclaimed;
    else
        count_claims(s->holders.record, BOTH_WAYS & ~unclaimed, -1);
}

bool share_before_fork(void)
{
    size_t unshared = 0;
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (c->is_standard && !c->tcp_only) /* the child's stdio would not claim it */
            c->tcp_only = REASON_STDIO;
        if (c->tcp_only)
            share_keep_on_tcp(c, REASON_SHARED);
        unshared += goes_to_child(c) && !c->share.page;
    }
    struct share_page *page = unshared ? map_share(unshared) : NULL;
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (goes_to_child(c) && !c->share.page && page)
            begin_sharing(c, page);
        if (!goes_to_child(c) || !c->share.page)
            continue;
        c->stream.holders.record->count++;
        drop_unused_claims(c);
        share_channel_with_children(&c->stream);
    }
    return page || !unshared;
}

static void unshare_connection(struct connection *c)
{
    if (!c->share.page)
        return;
    owner_poll_end(c);
    copy_outsiders(&c->share.outsiders, &c->stream.holders.record->outsiders);
    if (!--c->share.page->users) {
        munmap(c->share.page->records, c->share.page->size);
        pool_give(&shares, c->share.page);
    }
    c->share.page = NULL;
    c->share.owner_bell = NULL;
    c->stream.holders.record = NULL;
    c->stream.holders.unclaimed = c->stream.holders.turn = 0;
}

void share_inherit(struct connection *c)
{
    struct holders *h = &c->stream.holders;
    if (h->turn) { /* the parent is the owner, or has just been */
        c->share.owner_bell = bell_push;
        c->share.owner_turn = h->turn;
    }
    if (c->stream.channel && c->stream.channel->path->share_with_children)
        c->share.inherited = c->stream.channel;
    c->share.parents_claims = BOTH_WAYS & ~h->unclaimed;
    c->share.has_left = false;
    h->turn = 0;
    h->leaves = 0;
    h->unclaimed = c->share.page ? BOTH_WAYS : 0;
    if (!goes_to_child(c)) {
        share_disown_channel(&c->share);
        unshare_connection(c);
        c->share.outsiders.mark = 0; /* not ours to remove */
    }
}

void share_forked(void)
{
    bell = (struct watch){.fd = -1, .ready = bell_rang};
    bell_push = NULL;
    owner_poll_forked();
}

void share_forget_parent(void)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (c->share.page) {
            count_claims(c->stream.holders.record, c->share.parents_claims, -1);
            c->stream.holders.record->count--;
        }
    }
}

bool share_answer(struct connection *c)
{
    if (!is_wanted(c))
        return false;
    c->stream.holders.record->word |= HOLDERS_ANSWERED;
    return true;
}

/* A connection has one channel, so of a process that reads and another that writes, the one with more bytes gets it. */
static bool is_worth_moving(const struct connection *c, unsigned directions)
{
    struct backlog backlog = {0};
    if (!(directions & ~c->stream.holders.unclaimed))
        return false;
    if (directions == BOTH_WAYS)
        return true;
    tcp_written(c->stream.fd, c->stream.rendezvous.role == ROLE_CLIENT, &backlog);
    return directions == (backlog.written > tcp_received(c->stream.fd) ? WRITING : READING);
}

bool share_may_take(const struct connection *c)
{
    const struct holders *h = &c->stream.holders;
    return !holders_are_several(h) || is_worth_moving(c, holders_free_directions(h));
}

static bool begin_turn(struct connection *c, uint32_t seen, uint32_t flags)
{
    struct holders *h = &c->stream.holders;
    uint32_t word = holders_next_turn(seen) | flags;
    h->turn = holders_turn(word);
    if (owner_poll_begin(c) && atomic_compare_exchange_strong(&h->record->word, &seen, word | HOLDERS_POLLED))
        return true;
    h->turn = 0;
    return false;
}

/* We become the owner and then look at the claims; another holder claims and then looks for an owner. */
static bool take_free_directions(struct connection *c)
{
    struct holders *h = &c->stream.holders;
    uint32_t seen = word_of(c);
    if (seen & (HOLDERS_OWNED | HOLDERS_TAKEN) || !share_may_take(c) || !begin_turn(c, seen, HOLDERS_TRYING))
        return false;
    unsigned free = holders_free_directions(h);
    h->leaves = BOTH_WAYS & ~free;
    for (seen = word_of(c); free && holders_name_us(h, seen);)
        if (atomic_compare_exchange_weak(&h->record->word, &seen, seen | h->leaves))
            return true;
    return false;
}

static void forget_counts(struct stream *s)
{
    s->in.count_is_stale = s->out.count_is_stale = true;
}

void share_end_if_alone(struct connection *c)
{
    struct stream *s = &c->stream;
    if (!is_owner(c) || !(word_of(c) & HOLDERS_POLLED) || word_of(c) & HOLDERS_TCP_ONLY || c->share.has_left ||
        holders_are_several(&s->holders) || !stream_try_lock(s))
        return;
    s->holders.children_have_channel = false;
    s->holders.leaves = 0;
    unshare_connection(c);
    stream_unlock(s);
}

/* A child that left root may have been given the socket and never have moved it, as sshd's is before the login. The
 * peer talks only to the socket's owner. */
static void take_ownership_back(const struct stream *s)
{
    struct stat status = {0};
    if (!SYS(fstat, s->fd, &status) && status.st_uid && rendezvous_is_local(&s->rendezvous) &&
        seccomp_allows(CALLS_OF_CHOWN) && !SYS(geteuid))
        SYS(fchown, s->fd, 0, -1);
}

enum reason share_take(struct connection *c)
{
    struct holders *h = &c->stream.holders;
    if (c->stream.move_required) {
        if (c->share.page && !is_owner(c) && !begin_turn(c, word_of(c), 0))
            return REASON_SHARED;
        return REASON_NONE;
    }
    share_give_up(c);
    if (word_of(c) & HOLDERS_TCP_ONLY)
        return c->tcp_only = REASON_SHARED;
    if (c->mode == MODE_FOREIGN || (holders_are_several(h) && !take_free_directions(c)))
        return REASON_SHARED;
    if (c->share.page || c->share.outsiders.mark)
        forget_counts(&c->stream);
    if (c->share.outsiders.mark)
        take_ownership_back(&c->stream);
    if (!h->turn)
        unshare_connection(c);
    return marks_obstacle(c) ?: heirs_obstacle(c);
}

bool share_confirm(struct holders *h)
{
    if (!h->record)
        return true;
    for (uint32_t seen = h->record->word; holders_name_us(h, seen);)
        if (atomic_compare_exchange_weak(&h->record->word, &seen, seen & ~(uint32_t)HOLDERS_TRYING))
            return true;
    return false;
}

void share_give_up(struct connection *c)
{
    struct holders *h = &c->stream.holders;
    const uint32_t kept = ~(uint32_t)(HOLDERS_TURN - 1) | HOLDERS_TCP_ONLY | HOLDERS_TAKEN;
    uint32_t seen = word_of(c);
    while (holders_name_us(h, seen) && !atomic_compare_exchange_weak(&h->record->word, &seen, seen & kept))
        continue;
    if (holders_name_us(h, seen) && seen & HOLDERS_WANTED)
        SYS(futex, &h->record->word, FUTEX_WAKE, INT32_MAX);
    owner_poll_end(c);
    h->turn = 0;
    h->leaves = 0;
}

void share_claim(struct connection *c, unsigned directions)
{
    struct holders *h = &c->stream.holders;
    if (!LIST_EMPTY(&c->stream.watchers.registrations))
        directions = BOTH_WAYS;
    if (!(directions &= h->unclaimed))
        return;
    count_claims(h->record, directions, 1);
    uint32_t word = word_of(c);
    /* First the mode: other threads look at the claims, and then at that. */
    if (word & HOLDERS_OWNED && !holders_name_us(h, word) && directions & ~word && !h->awaits_owner &&
        c->mode != MODE_KERNEL && !c->stream.channel)
        c->mode = MODE_FOREIGN;
    h->unclaimed &= ~directions;
}

/* A sandbox binds only its own process, whose claims keep the others on TCP for as long as it lives. */
void share_keep_on_tcp(struct connection *c, enum reason reason)
{
    if (reason == REASON_SANDBOX)
        return;
    if (c->share.page)
        c->stream.holders.record->word |= HOLDERS_TCP_ONLY;
    if (reason != REASON_STDIO)
        connection_outsiders(c)->are_unknown = true;
}

/* True if no relative is left. */
static bool leave(struct connection *c)
{
    if (c->share.has_left)
        return false;
    c->share.has_left = true;
    return !c->share.page || !--c->stream.holders.record->count;
}

void share_let_go(struct connection *c)
{
    if (c->share.page)
        drop_claims(&c->stream.holders);
    if (leave(c))
        marks_remove(c);
    unshare_connection(c);
}

void share_leave_all(bool exiting)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (exiting && (c->tcp_only == REASON_STDIO || c->is_standard)) /* libc has yet to flush */
            share_keep_on_tcp(c, REASON_SHARED);
        if (c->share.page && exiting)
            drop_claims(&c->stream.holders);
        else if (c->share.page)
            drop_unused_claims(c);
        /* Should the exec fail, only a mark that it has offered can stand for us meanwhile. */
        if (leave(c) && (exiting || c->share.is_offered_to_exec))
            marks_remove(c);
    }
}

void share_rejoin_all(void)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (c->share.page && c->share.has_left)
            c->stream.holders.record->count++;
        if (c->share.is_offered_to_exec)
            marks_withdraw(c, BY_EXEC);
        c->share.has_left = c->share.is_offered_to_exec = false;
    }
}

void share_disown_channel(struct fork_share *share)
{
    if (share->inherited)
        share->inherited->path->disown(share->inherited);
    share->inherited = NULL;
}
