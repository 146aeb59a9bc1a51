#include "sdp_core/connection/obstacle.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/tcp.h>
#include <stdlib.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/own_fd.h"

/* With the one value under which a connection may move. */
static const struct {
    int level, name, value;
} kernel_only[] = {
    {SOL_SOCKET, SO_RCVLOWAT, 1},    {SOL_SOCKET, SO_PEEK_OFF, -1},    {SOL_SOCKET, SO_TIMESTAMP, 0},
    {SOL_SOCKET, SO_TIMESTAMPNS, 0}, {SOL_SOCKET, SO_TIMESTAMPING, 0}, {IPPROTO_TCP, TCP_INQ, 0},
    {IPPROTO_TCP, TCP_ULP, 0},       {IPPROTO_TCP, TCP_REPAIR, 0},     {IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 0},
};

enum reason obstacle_in_options(int fd)
{
    for (size_t i = 0; i < COUNT_OF(kernel_only); i++)
        if (sys_option(fd, kernel_only[i].level, kernel_only[i].name, kernel_only[i].value) != kernel_only[i].value)
            return REASON_UNUSUAL_OPTION;
    return SYS(fcntl, fd, F_GETFL) & O_ASYNC ? REASON_UNUSUAL_OPTION : REASON_NONE;
}

bool obstacle_is_option(int level, int name, const void *value, socklen_t size)
{
    for (size_t i = 0; i < COUNT_OF(kernel_only); i++)
        if (kernel_only[i].level == level && kernel_only[i].name == name)
            return value && (size < sizeof(int) || memcmp(value, &kernel_only[i].value, sizeof(int)) != 0);
    return false;
}

struct survey {
    bool has_io_uring; /* liburing makes its system calls itself, so its rings show only here */
    unsigned epoll_descriptors;
};

static void note_descriptor(struct survey *survey, long folder, const char *name)
{
    char target[32] = "";
    SYS(readlinkat, folder, name, target, sizeof target - 1);
    survey->has_io_uring |= !strcmp(target, "anon_inode:[io_uring]");
    survey->epoll_descriptors += !strcmp(target, "anon_inode:[eventpoll]");
}

static struct survey survey_descriptors(void)
{
    struct survey survey = {0};
    _Alignas(struct dirent64) char entries[4096];
    long folder = SYS(openat, AT_FDCWD, "/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (long size; (size = SYS(getdents64, folder, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < size; at += ((struct dirent64 *)(void *)(entries + at))->d_reclen) {
            const char *name = entries + at + offsetof(struct dirent64, d_name);
            if (!own_fd_is((int)strtol(name, NULL, 10)))
                note_descriptor(&survey, folder, name);
        }
    }
    SYS(close, folder);
    return survey;
}

/* A blocking call shows its own wait. A socket that does not block is waited for elsewhere. */
static bool may_wait_unseen(const struct stream *s)
{
    return !s->watchers.wait_was_seen && LIST_EMPTY(&s->watchers.registrations) &&
           SYS(fcntl, s->fd, F_GETFL) & O_NONBLOCK;
}

enum reason obstacle_in_process(const struct stream *s)
{
    static uint64_t check_again_at;
    static bool has_io_uring, has_unknown_epoll_set;
    uint64_t now = clock_now();
    if (!has_io_uring && now >= check_again_at) {
        struct survey survey = survey_descriptors();
        has_io_uring = survey.has_io_uring;
        has_unknown_epoll_set = survey.epoll_descriptors > connection_events.count_epoll_descriptors();
        /* The walk grows with the descriptors: spend no more than a hundredth of the time on it. */
        check_again_at = now + 100 * (clock_now() - now);
    }
    if (has_io_uring)
        return REASON_IO_URING;
    return has_unknown_epoll_set && may_wait_unseen(s) ? REASON_UNSEEN_WAIT : REASON_NONE;
}
