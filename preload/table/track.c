#include "preload/table/track.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include "preload/libc/real.h"
#include "preload/table/files.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/log_fd.h"
#include "sdp_core/base/tcp.h"
#include "sdp_core/base/totals.h"
#include "sdp_core/connection/establish.h"
#include "sdp_core/connection/lifetime.h"
#include "sdp_core/connection/marks.h"
#include "sdp_core/connection/owner_poll.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/connection/summary.h"
#include "sdp_core/poll/epoll_set.h"
#include "sdp_core/process/process.h"

enum { INHERITED_DESCRIPTORS = 64 };

static pthread_once_t is_prepared = PTHREAD_ONCE_INIT;

/* Now, before the program can lose the means: by chroot, a sandbox or a signal handler. */
static void prepare_for_sockets(void)
{
    process_begin();
    real_resolve_all();
    conf_settings();
    log_fd_keep();
    summary_open();
    totals_open();
    service_prepare();
}

static bool may_track(void)
{
    return !deferral.depth && !process_is_confined() && !is_vfork_child();
}

bool track_has_tcp_socket(void)
{
    if (!may_track())
        return false;
    bool has_one = connection_table.size;
    for (int fd = 0; fd < INHERITED_DESCRIPTORS && !has_one; fd++)
        has_one = tcp_is_socket(fd);
    int saved = errno;
    if (has_one)
        pthread_once(&is_prepared, prepare_for_sockets);
    errno = saved;
    return has_one;
}

/* Under the control lock. The number's last user may have been closed where we could not see it, as by fclose. */
static bool claim_number(struct table *table, int fd)
{
    untrack(fd);
    return table_reserve(table, fd);
}

/* Takes the control lock if it gives a connection. */
static struct connection *create_and_lock(int fd, int flags)
{
    if (!may_track())
        return NULL;
    int saved = errno;
    pthread_once(&is_prepared, prepare_for_sockets);
    control_lock();
    struct connection *c = claim_number(&connection_table, fd) ? connection_create(fd) : NULL;
    errno = saved;
    if (!c) {
        control_unlock();
        return NULL;
    }
    table_put(&connection_table, fd, c);
    if (fd <= STDERR_FILENO)
        c->tcp_only = REASON_STDIO;
    c->stream.blocking.was_turned_off = flags & SOCK_NONBLOCK;
    return c;
}

void track_socket(int fd, int flags, const struct sdp_options *sdp_options)
{
    struct connection *c = create_and_lock(fd, flags);
    if (!c)
        return;
    orders_take_rules(); /* they may name a kernel family */
    c->sdp_options = *sdp_options;
    c->has_usual_options = true;
    control_unlock();
}

void track_accepted(int fd, int flags, struct connection *listener)
{
    int saved = errno;
    struct connection *c = create_and_lock(fd, flags);
    if (!c)
        return;
    if (listener) {
        c->sdp_options = listener->sdp_options;
        c->has_usual_options = listener->has_usual_options;
    }
    connection_accepted(c, listener);
    control_unlock();
    errno = saved;
}

void track_received(int fd, uint64_t mark, bool is_standard)
{
    union address peer;
    int saved = errno;
    struct connection *c = create_and_lock(fd, SYS(fcntl, fd, F_GETFL) & O_NONBLOCK ? SOCK_NONBLOCK : 0);
    if (!c)
        return;
    c->share.outsiders.mark = mark;
    c->is_standard = is_standard;
    if (is_standard)
        c->tcp_only = REASON_NONE;
    if (marks_role(mark) == ROLE_SERVER)
        connection_accepted(c, NULL);
    else if (address_of_peer(&peer, fd))
        connection_connected(c, &peer);
    control_unlock();
    errno = saved;
}

void track_received_copy(int original, int copy)
{
    control_lock();
    struct connection *c = connection_at(original);
    if (c && claim_number(&connection_table, copy)) {
        table_put(&connection_table, copy, c);
        c->descriptors++;
    } else {
        hand_over(original, REASON_RESOURCES);
    }
    control_unlock();
}

void track_epoll_set(int fd)
{
    if (!may_track())
        return;
    process_begin();
    control_lock();
    if (claim_number(&epoll_table, fd))
        table_put(&epoll_table, fd, epoll_set_create(fd));
    control_unlock();
}

void track_copy(int original, int copy)
{
    if (!is_tracked(original)) {
        track_other(copy);
        return;
    }
    if (is_vfork_child()) {
        hand_over(original, REASON_EXEC);
        return;
    }
    control_lock();
    struct connection *c = connection_at(original);
    struct epoll_set *set = epoll_set_at(original);
    struct table *table = c ? &connection_table : &epoll_table;
    if (!claim_number(table, copy)) {
        hand_over(original, REASON_RESOURCES);
    } else if (c || set) {
        table_put(table, copy, c ? (void *)c : set);
        ++*(c ? &c->descriptors : &set->descriptors);
        if (c && stdio_uses(copy))
            return_for_good(c, REASON_STDIO);
    }
    control_unlock();
}

static int another_descriptor(const struct connection *c, int fd)
{
    for (int other = 0; (unsigned)other < connection_table.size; other++)
        if (other != fd && connection_at(other) == c)
            return other;
    return -1;
}

static bool untrack_connection(struct connection *c, int fd)
{
    /* The kernel keeps a registration for as long as any duplicate lives, and we could no longer name it. */
    if (c->descriptors > 1 && epoll_sets_know(&c->stream, fd))
        return_for_good(
            c, stream_because(&c->stream, REASON_UNUSUAL_CALL, "close of a duplicate that is in an epoll set"));
    if (connection_at(fd) != c || !c->descriptors)
        return false;
    c->closing_fd = fd;
    c->closes++;
    stream_lock(&c->stream);
    c->stream.in.fd = c->stream.out.fd = -1;
    stream_unlock(&c->stream);
    epoll_sets_forget(&c->stream, fd);
    if (c->descriptors == 1)
        return return_for_close(c);
    c->descriptors--;
    if (c->stream.fd == fd)
        connection_rehome(c, another_descriptor(c, fd), false);
    return true;
}

static void untrack_epoll_set(struct epoll_set *set, int fd)
{
    table_put(&epoll_table, fd, NULL);
    if (!--set->descriptors)
        epoll_set_close(set);
    else if (set->fd == fd)
        epoll_set_rehome(set, table_find(&epoll_table, set));
}

bool untrack_begin(int fd)
{
    if (is_vfork_child())
        return false;
    int saved = errno;
    bool is_urgent = false;
    if (connection_at(fd))
        is_urgent = untrack_connection(connection_at(fd), fd);
    else if (epoll_set_at(fd))
        untrack_epoll_set(epoll_set_at(fd), fd);
    if (connection_at(fd))
        owner_poll_before_close(connection_at(fd));
    errno = saved;
    return is_urgent;
}

void untrack_end(int fd)
{
    struct connection *c = connection_at(fd);
    if (!c || is_vfork_child())
        return;
    table_put(&connection_table, fd, NULL);
    owner_poll_after_close(c);
    c->closing_fd = -1;
    if (c->is_standard)
        c->is_standard =
            connection_at(STDIN_FILENO) == c || connection_at(STDOUT_FILENO) == c || connection_at(STDERR_FILENO) == c;
}

void untrack(int fd)
{
    if (!is_tracked(fd))
        return;
    control_lock();
    untrack_begin(fd);
    untrack_end(fd);
    control_unlock();
}

void hand_over(int fd, enum reason reason)
{
    struct connection *c = connection_at(fd);
    if (c) {
        return_for_good(c, reason);
    } else if (epoll_set_at(fd)) {
        control_lock();
        epoll_set_hand_over(epoll_set_at(fd), reason);
        return_finish_all();
        control_unlock();
    }
}
