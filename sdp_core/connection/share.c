#include "sdp_core/connection/share.h"

#include <linux/futex.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/stream/drive.h"

/* The words of the connections that one fork shared first. */
struct share_page {
    _Atomic uint32_t *words;
    size_t size, users; /* users: this process's connections */
};

static void bell_rang(struct watch *watch, uint32_t events);

static struct pool shares = {.size = sizeof(struct share_page)};
/* A socket pair: children ring one end, and learn from its hang-up that we have died. */
static struct watch bell = {.fd = -1, .ready = bell_rang};
static int *bell_push;
static struct pool pushes = {.size = sizeof(uint64_t)};

static bool is_wanted(const struct connection *c)
{
    return c->share.page && *c->stream.holders.word & HOLDERS_WANTED && !connection_is_on_tcp(c) &&
           !c->stream.holders.awaits_owner;
}

static void bell_rang(struct watch *watch, uint32_t events)
{
    (void)events;
    char rings[256];
    SYS(read, watch->fd, rings, sizeof rings);
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        if (is_wanted(c) || (c->share.page && *c->stream.holders.word & HOLDERS_TAKEN))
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
    *share = (struct share_page){.size = count * sizeof *share->words};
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

static uint32_t first_word(const struct connection *c)
{
    const struct stream *s = &c->stream;
    uint32_t word = HOLDERS_ONE | (c->tcp_only ? HOLDERS_TCP_ONLY : 0U);
    if (connection_is_on_tcp(c))
        return word;
    return word | HOLDERS_OWNED | (s->channel || s->move_required || s->dialling ? 0U : HOLDERS_TRYING);
}

bool share_before_fork(void)
{
    size_t unshared = 0;
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        unshared += goes_to_child(c) && !c->share.page;
    struct share_page *share = NULL;
    if (unshared && !(share = map_share(unshared)))
        return false;
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        if (!goes_to_child(c))
            continue;
        if (!c->share.page && share) {
            c->share.page = share;
            c->stream.holders.word = &share->words[share->users++];
            *c->stream.holders.word = first_word(c);
        }
        *c->stream.holders.word += HOLDERS_ONE;
        share_channel_with_children(&c->stream);
    }
    return true;
}

static void unshare_connection(struct connection *c)
{
    if (c->share.page && !--c->share.page->users) {
        munmap((void *)c->share.page->words, c->share.page->size);
        pool_give(&shares, c->share.page);
    }
    c->share.page = NULL;
    c->stream.holders.word = NULL;
}

void share_inherit(struct connection *c)
{
    if (c->mode != MODE_FOREIGN && !c->stream.holders.awaits_owner)
        c->share.owner_bell = bell_push;
    if (c->stream.channel && c->stream.channel->path->share_with_children)
        c->share.inherited = c->stream.channel;
    if (!c->descriptors) {
        share_disown_channel(&c->share);
        unshare_connection(c);
    }
}

void share_forked(void)
{
    bell = (struct watch){.fd = -1, .ready = bell_rang};
    bell_push = NULL;
}

bool share_answer(struct connection *c)
{
    if (!is_wanted(c))
        return false;
    *c->stream.holders.word |= HOLDERS_ANSWERED;
    return true;
}

enum reason share_take(struct connection *c)
{
    if (!c->share.page)
        return REASON_NONE;
    uint32_t word = *c->stream.holders.word;
    if (c->stream.move_required) {
        *c->stream.holders.word |= HOLDERS_OWNED;
    } else if (word & HOLDERS_TCP_ONLY) {
        c->tcp_only = REASON_SHARED;
        return REASON_SHARED;
    } else if (word >= 2 * HOLDERS_ONE) {
        return REASON_SHARED;
    } else {
        unshare_connection(c);
        stream_lock(&c->stream);
        c->stream.in.count_is_stale = c->stream.out.count_is_stale = true;
        stream_unlock(&c->stream);
    }
    return REASON_NONE;
}

bool share_confirm(struct holders *holders)
{
    return !holders->word || atomic_fetch_and(holders->word, ~(uint32_t)HOLDERS_TRYING) & HOLDERS_OWNED;
}

void share_give_up(struct connection *c)
{
    const uint32_t marks = HOLDERS_OWNED | HOLDERS_WANTED | HOLDERS_ANSWERED | HOLDERS_TRYING;
    if (c->share.page && c->mode != MODE_FOREIGN && atomic_fetch_and(c->stream.holders.word, ~marks) & HOLDERS_WANTED)
        SYS(futex, c->stream.holders.word, FUTEX_WAKE, INT32_MAX);
}

void share_keep_on_tcp(struct connection *c)
{
    if (c->share.page)
        *c->stream.holders.word |= HOLDERS_TCP_ONLY;
}

void share_let_go(struct connection *c)
{
    if (c->share.page)
        *c->stream.holders.word -= HOLDERS_ONE;
    unshare_connection(c);
}

void share_count_all(int change)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        if (c->share.page)
            *c->stream.holders.word += (uint32_t)(change * HOLDERS_ONE);
}

void share_disown_channel(struct fork_share *share)
{
    if (share->inherited)
        share->inherited->path->disown(share->inherited);
    share->inherited = NULL;
}
