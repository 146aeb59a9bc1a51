#include "sdp_core/connection/obstacle.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/poll/epoll_set.h"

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
static bool may_wait_unseen(const struct connection *c)
{
    return !c->wait_was_seen && LIST_EMPTY(&c->registrations) && SYS(fcntl, c->fd, F_GETFL) & O_NONBLOCK;
}

enum reason obstacle_in_process(const struct connection *c)
{
    static uint64_t check_again_at;
    static bool has_io_uring, has_unknown_epoll_set;
    uint64_t now = clock_now();
    if (!has_io_uring && now >= check_again_at) {
        struct survey survey = survey_descriptors();
        has_io_uring = survey.has_io_uring;
        has_unknown_epoll_set = survey.epoll_descriptors > epoll_sets_count_descriptors();
        /* The walk grows with the descriptors: spend no more than a hundredth of the time on it. */
        check_again_at = now + 100 * (clock_now() - now);
    }
    if (has_io_uring)
        return REASON_IO_URING;
    return has_unknown_epoll_set && may_wait_unseen(c) ? REASON_UNSEEN_WAIT : REASON_NONE;
}
