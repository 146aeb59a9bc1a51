#include "sdp_core/connection/marks.h"

#include <fcntl.h>

#include "sdp_core/base/tcp.h"

/* A mark is the offset of its byte. Each is above its giver's, so a search from the bottom up cannot miss a socket
 * that changes hands meanwhile. Bit 0 stays clear, as the kernel would merge neighbours. */
enum { GIVER_SHIFT = 1, ROLE_SHIFT = 32, PASSAGE_SHIFT = 33, GENERATION_SHIFT = 34 };
#define FIRST_MARK (UINT64_C(1) << GENERATION_SHIFT) /* of the family that made the socket */
#define ROLE_BIT (UINT64_C(1) << ROLE_SHIFT)
#define MARKS_END ((uint64_t)INT64_MAX)

/* The types of lock. */
enum { OFFERED = F_WRLCK, TAKEN = F_RDLCK, REMOVED = F_UNLCK };

static bool are_abandoned;

static bool set_mark(int fd, uint64_t mark, short state)
{
    return !SYS(fcntl, fd, F_OFD_SETLK, (&(struct flock){.l_type = state, .l_start = (off_t)mark, .l_len = 1}));
}

/* The lowest mark in the range; 0 if there is none, and `from` if the kernel will not say. */
static uint64_t find_mark(int fd, uint64_t from, uint64_t to, bool only_offered)
{
    struct flock lock = {
        .l_type = only_offered ? F_RDLCK : F_WRLCK, .l_start = (off_t)from, .l_len = (off_t)(to - from)};
    if (from == to)
        return 0;
    if (SYS(fcntl, fd, F_GETLK, &lock))
        return only_offered ? 0 : from;
    return lock.l_type == F_UNLCK ? 0 : most((uint64_t)lock.l_start, from);
}

/* The program may have closed the socket unseen, and its own locks on another file are not ours to change. */
static bool may_mark(struct connection *c)
{
    if (are_abandoned || connection_outsiders(c)->are_unknown)
        return false;
    uint64_t cookie = tcp_cookie(c->stream.fd);
    return cookie && (!c->stream.cookie || cookie == c->stream.cookie);
}

static uint64_t label(enum passage passage, long giver)
{
    return (uint64_t)passage << PASSAGE_SHIFT | (uint64_t)giver << GIVER_SHIFT;
}

static uint64_t offered_mark(struct connection *c, enum passage passage)
{
    return (connection_outsiders(c)->mark / FIRST_MARK + 1) * FIRST_MARK | label(passage, SYS(getpid)) |
           (c->stream.rendezvous.role == ROLE_SERVER ? ROLE_BIT : 0);
}

bool marks_offer(struct connection *c, enum passage passage)
{
    struct outsiders *outsiders = connection_outsiders(c);
    if (!c->stream.connected || !may_mark(c))
        return false;
    if (!outsiders->mark)
        outsiders->mark = FIRST_MARK;
    uint64_t offer = offered_mark(c, passage);
    int fd = c->stream.fd;
    return offer < MARKS_END - FIRST_MARK && set_mark(fd, outsiders->mark, TAKEN) &&
           !find_mark(fd, offer, offer + 1, false) && set_mark(fd, offer, OFFERED);
}

void marks_withdraw(struct connection *c, enum passage passage)
{
    const struct outsiders *outsiders = connection_outsiders(c);
    if (outsiders->mark && may_mark(c) && set_mark(c->stream.fd, outsiders->mark, TAKEN))
        set_mark(c->stream.fd, offered_mark(c, passage), REMOVED);
}

uint64_t marks_accept(int fd, enum passage passage, long giver)
{
    uint64_t mark = FIRST_MARK;
    while ((mark = find_mark(fd, mark + 1, MARKS_END, true)))
        if ((mark % FIRST_MARK & ~ROLE_BIT) == label(passage, giver))
            return set_mark(fd, mark, TAKEN) ? mark : 0;
    return 0;
}

enum role marks_role(uint64_t mark)
{
    return mark & ROLE_BIT ? ROLE_SERVER : ROLE_CLIENT;
}

enum reason marks_obstacle(struct connection *c)
{
    uint64_t own = connection_outsiders(c)->mark;
    if (!own)
        return REASON_NONE;
    uint64_t other =
        find_mark(c->stream.fd, FIRST_MARK, own, false) ?: find_mark(c->stream.fd, own + 1, MARKS_END, false);
    if (!other)
        return REASON_NONE;
    return most(own, other) >> PASSAGE_SHIFT & BY_EXEC ? REASON_EXEC : REASON_PASSED;
}

void marks_remove(struct connection *c)
{
    const struct outsiders *outsiders = connection_outsiders(c);
    if (outsiders->mark && !outsiders->spawned && may_mark(c))
        set_mark(c->stream.fd, outsiders->mark, REMOVED);
}

void marks_abandon(void)
{
    are_abandoned = true;
}
