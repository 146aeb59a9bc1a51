#include "sdp_core/base/peer_socket.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/base/thread.h"

#define CLOSING_TIME (10 * MILLISECOND)
enum { OPTION_PASS_RIGHTS = 83, MOST_CLOSERS = 16, MOST_KEPT = 16, MOST_PASSED = 2, MOST_DRAINED = 256 };

/* Each is set while a thread is closing a passed descriptor. */
static _Atomic uint32_t closers[MOST_CLOSERS];

/* Where no thread can be started, one that may block is never closed. Once half are taken, no more links are made. */
static int kept[MOST_KEPT];
static unsigned kept_count;

static long peek(int fd, void *bytes, size_t size)
{
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, size}, .msg_iovlen = 1};
    long count = SYS(recvmsg, fd, &message, MSG_PEEK | MSG_DONTWAIT);
    return count >= 0 && message.msg_flags & MSG_CTRUNC ? -EPROTO : count;
}

bool peer_socket_refuse_descriptors(int fd)
{
    char bytes[64];
    if (sys_set_option(fd, SOL_SOCKET, OPTION_PASS_RIGHTS, false))
        return false;
    long count = peek(fd, bytes, sizeof bytes);
    return count != -EPROTO && count != sizeof bytes;
}

long peer_socket_receive(int fd, void *bytes, size_t size)
{
    long count = peek(fd, bytes, size);
    return count > 0 ? SYS(recvfrom, fd, bytes, count, MSG_DONTWAIT) : count;
}

static void keep(int fd)
{
    if (kept_count < MOST_KEPT)
        own_fd_take(&kept[kept_count++], fd);
}

/* A thread that is ending never lingers. So one with a copy of the descriptor table holds the socket last, and ends.
 * False if there can be no thread: then the socket stays open. */
static bool close_by_ending_thread(int fd)
{
    static _Atomic uint32_t closes;
    long holder = thread_for_one_call(0, NULL, SYS_futex, (long)&closes, FUTEX_WAIT_PRIVATE, closes);
    if (holder < 0)
        return false;
    SYS(close, fd);
    closes++;
    SYS(futex, &closes, FUTEX_WAKE_PRIVATE, INT32_MAX);
    thread_await_end(holder, CLOSING_TIME);
    return true;
}

static int shut_down(int fd)
{
    int unread = 0;
    SYS(shutdown, fd, SHUT_RDWR);
    SYS(ioctl, fd, FIONREAD, &unread);
    return unread;
}

void peer_socket_close_shared(int fd)
{
    if (!shut_down(fd))
        SYS(close, fd);
    else if (!close_by_ending_thread(fd))
        keep(fd);
}

/* Removes the next bytes, with copies of their descriptors in hand. False unless those are of the kinds that peers
 * pass. */
static bool drain_some(int fd)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(MOST_PASSED * sizeof(int))];
    } rights = {0};
    char bytes[512];
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, sizeof bytes},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof rights};
    long size = SYS(recvmsg, fd, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    int passed[MOST_PASSED];
    size_t count = rights.header.cmsg_type == SCM_RIGHTS ? (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
    bool is_safe = size > 0 && !(message.msg_flags & MSG_CTRUNC);
    memcpy(passed, CMSG_DATA(&rights.header), sizeof passed);
    if (is_safe)
        SYS(recvfrom, fd, bytes, size, MSG_DONTWAIT);
    for (size_t i = 0; i < count; i++) {
        if (SYS(epoll_ctl, passed[i], EPOLL_CTL_DEL, fd, NULL) == -ENOENT || SYS(fcntl, passed[i], F_GET_SEALS) >= 0)
            SYS(close, passed[i]);
        else if (peer_socket_is_connected_stream(passed[i]))
            peer_socket_close_shared(passed[i]);
        else
            keep(passed[i]);
    }
    return is_safe && kept_count < MOST_KEPT;
}

void peer_socket_close(int fd)
{
    int unread = shut_down(fd);
    char bytes[512];
    if (unread && peek(fd, bytes, sizeof bytes) != unread) {
        if (close_by_ending_thread(fd))
            return;
        peer_socket_prepare(fd);
        for (int count = 0; count < MOST_DRAINED && unread && drain_some(fd); count++)
            unread = shut_down(fd);
        if (unread) {
            keep(fd);
            return;
        }
    }
    SYS(close, fd);
}

bool peer_socket_is_connected_stream(int fd)
{
    struct sockaddr name = {0};
    return !SYS(getpeername, fd, &name, &(socklen_t){sizeof name}) && name.sa_family == AF_UNIX &&
           sys_option(fd, SOL_SOCKET, SO_TYPE, -1) == SOCK_STREAM;
}

void peer_socket_prepare(int fd)
{
    sys_set_option(fd, SOL_SOCKET, SO_OOBINLINE, true); /* else urgent data takes descriptors past a peek */
}

bool peer_socket_adopt(struct watch *link, long fd)
{
    link->fd = -1;
    if (fd < 0)
        return false;
    peer_socket_prepare((int)fd);
    if (own_fd_take(&link->fd, (int)fd))
        return watch_set(link, EPOLLIN);
    peer_socket_close((int)fd);
    return false;
}

static int release(struct watch *watch)
{
    int fd = watch->fd;
    watch_set(watch, 0);
    watch->fd = -1;
    own_fd_disown(fd);
    return fd;
}

void peer_socket_close_link(struct watch *link)
{
    if (link->fd >= 0)
        peer_socket_close(release(link));
}

void peer_socket_close_listener(struct watch *listener)
{
    if (listener->fd >= 0)
        peer_socket_close_backlog(release(listener));
}

void peer_socket_close_backlog(int fd)
{
    if (sys_poll_now(fd, POLLIN) & POLLIN) {
        if (close_by_ending_thread(fd))
            return;
        SYS(shutdown, fd, SHUT_RDWR); /* nobody else can dial now */
        for (long link; (link = SYS(accept4, fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0;)
            peer_socket_close((int)link);
    }
    SYS(close, fd);
}

bool peer_socket_takes_links(void)
{
    return kept_count < MOST_KEPT / 2;
}

bool peer_socket_can_close_passed(unsigned count)
{
    unsigned idle = 0;
    for (size_t i = 0; i < MOST_CLOSERS; i++)
        idle += !closers[i];
    return idle >= count;
}

void peer_socket_close_passed(int fd)
{
    size_t i = 0;
    while (i < MOST_CLOSERS - 1 && closers[i])
        i++;
    /* The unread message still holds a socket, so this close is not its last. A file system hears of every close. */
    if (sys_option(fd, SOL_SOCKET, SO_TYPE, -1) >= 0) {
        SYS(close, fd);
        return;
    }
    long closer = thread_for_one_call(CLONE_FILES, &closers[i], SYS_close, fd, 0, 0);
    if (closer > 0)
        thread_await_end(closer, CLOSING_TIME);
    else
        keep(fd);
}
