#include "preload/table/pass.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "preload/table/track.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/process_walk.h"
#include "sdp_core/connection/claim.h"
#include "sdp_core/connection/heirs.h"
#include "sdp_core/connection/marks.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/connection/share.h"
#include "sdp_core/process/process.h"

/* After exec, only these numbers are searched for copies of standard input. */
enum { SEARCHED_NUMBERS = 64 };

static void for_each_passed(const struct msghdr *message, void (*visit)(int fd, const void *), const void *argument)
{
    const char *end = (const char *)message->msg_control + message->msg_controllen;
    for (struct cmsghdr *item = CMSG_FIRSTHDR(message); item; item = CMSG_NXTHDR((struct msghdr *)message, item)) {
        if (item->cmsg_level != SOL_SOCKET || item->cmsg_type != SCM_RIGHTS ||
            item->cmsg_len > (size_t)(end - (const char *)item))
            continue;
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= item->cmsg_len; at += sizeof(int)) {
            int passed;
            memcpy(&passed, CMSG_DATA(item) + at, sizeof passed);
            visit(passed, argument);
        }
    }
}

/* Under the control lock, which it may drop meanwhile. No relative moves the connection after this. */
static struct connection *claim(int fd)
{
    struct connection *c;
    while ((c = connection_at(fd)) && c->mode != MODE_KERNEL && connection_lacks_claim(c, BOTH_WAYS))
        connection_claim(c);
    return c;
}

static void send_one(int fd, const void *unused)
{
    (void)unused;
    if (!is_tracked(fd))
        return;
    control_lock();
    struct connection *c = claim(fd);
    if (c && !c->tcp_only && !is_vfork_child() && marks_offer(c, BY_MESSAGE))
        return_for_now(c, REASON_PASSED);
    else
        hand_over(fd, REASON_PASSED);
    control_unlock();
}

void pass_send(const struct msghdr *message)
{
    for_each_passed(message, send_one, NULL);
}

static void withdraw_one(int fd, const void *unused)
{
    (void)unused;
    if (!connection_at(fd))
        return;
    control_lock();
    if (connection_at(fd) && !connection_at(fd)->tcp_only)
        marks_withdraw(connection_at(fd), BY_MESSAGE);
    control_unlock();
}

void pass_withdraw(const struct msghdr *message)
{
    for_each_passed(message, withdraw_one, NULL);
}

/* 0 if it is no socket. Locks on other files are not ours to look at. */
static ino_t inode_of_socket(int fd)
{
    struct stat status = {0};
    return !SYS(newfstatat, fd, "", &status, AT_EMPTY_PATH) && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

struct arrival {
    int channel;
    bool is_peek;
};

/* The mark must be the sender's own: one that a program without the library has passed on says nothing of that program.
 * A peek gives one descriptor more, which we do not follow, so it takes the mark for good. */
static void receive_one(int fd, const void *argument)
{
    const struct arrival *arrival = argument;
    struct ucred sender = {0};
    track_other(fd);
    if (process_is_confined() || deferral.depth || !inode_of_socket(fd))
        return;
    SYS(getsockopt, arrival->channel, SOL_SOCKET, SO_PEERCRED, &sender, &(socklen_t){sizeof sender});
    uint64_t mark = marks_accept(fd, BY_MESSAGE, sender.pid);
    if (mark && !arrival->is_peek)
        track_received(fd, mark, false);
}

void pass_receive(int channel, const struct msghdr *message, int flags)
{
    for_each_passed(message, receive_one, &(struct arrival){channel, flags & MSG_PEEK});
}

static bool outlives_exec(int fd)
{
    struct connection *c = connection_at(fd);
    return c && (process_is_confined() || !SYS(fcntl, fd, F_GETFD));
}

/* A new program that has the library takes its standard input over, with the copies that it finds. */
static bool offer_standard_input(void)
{
    struct connection *c = outlives_exec(STDIN_FILENO) && !is_vfork_child() ? claim(STDIN_FILENO) : NULL;
    if (!c || (c->tcp_only && c->tcp_only != REASON_STDIO))
        return false;
    for (int fd = SEARCHED_NUMBERS; (unsigned)fd < connection_table.size; fd++)
        if (connection_at(fd) == c && outlives_exec(fd))
            return false;
    return c->share.is_offered_to_exec = marks_offer(c, BY_EXEC);
}

/* Under the control lock. True if any may move again. */
static bool pass_inheritable(uint64_t (*earliest_heir)(void), const struct connection *offered)
{
    uint64_t since = NEVER;
    for (int fd = 0; (unsigned)fd < connection_table.size; fd++) {
        struct connection *c = connection_at(fd);
        if (!c || c == offered || (c->mode == MODE_KERNEL && connection_outsiders(c)->are_unknown) ||
            !outlives_exec(fd) || !(c = claim(fd)))
            continue;
        if (c->mode == MODE_KERNEL) {
            share_keep_on_tcp(c, REASON_EXEC);
            continue;
        }
        since = since == NEVER ? earliest_heir() : since;
        heirs_expect(c, since);
        return_begin(c, REASON_EXEC, c->tcp_only);
    }
    return_finish_all();
    return since != NEVER;
}

void pass_to_exec(void)
{
    if (!connection_table.size)
        return;
    control_lock();
    pass_inheritable(process_own_start, offer_standard_input() ? connection_at(STDIN_FILENO) : NULL);
    control_unlock();
}

bool pass_begin_spawn(void)
{
    if (!connection_table.size)
        return false;
    control_lock();
    heirs_begin_spawn();
    bool passes = pass_inheritable(process_ticks_now, NULL);
    if (!passes)
        heirs_end_spawn(false);
    control_unlock();
    return passes;
}

void pass_end_spawn(bool began)
{
    if (!began)
        return;
    int saved = errno;
    control_lock();
    heirs_end_spawn(true);
    control_unlock();
    errno = saved;
}

void pass_take_standard_input(void)
{
    ino_t inode = inode_of_socket(STDIN_FILENO);
    uint64_t mark = inode ? marks_accept(STDIN_FILENO, BY_EXEC, SYS(getpid)) : 0;
    if (!mark)
        return;
    track_received(STDIN_FILENO, mark, true);
    for (int fd = STDIN_FILENO + 1; fd < SEARCHED_NUMBERS; fd++)
        if (inode_of_socket(fd) == inode)
            track_received_copy(STDIN_FILENO, fd);
}
