#include "sdp_core/connection/obstacle.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/tcp.h>
#include <stdlib.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/slice.h"
#include "sdp_core/connection/io_rings.h"
#include "sdp_core/sleep/alarm.h"

/* With the one value under which a connection may move. */
static const struct {
    int level, name, value;
    const char *text;
} kernel_only[] = {
    {SOL_SOCKET, SO_RCVLOWAT, 1, "SO_RCVLOWAT"},         {SOL_SOCKET, SO_PEEK_OFF, -1, "SO_PEEK_OFF"},
    {SOL_SOCKET, SO_TIMESTAMP, 0, "SO_TIMESTAMP"},       {SOL_SOCKET, SO_TIMESTAMPNS, 0, "SO_TIMESTAMPNS"},
    {SOL_SOCKET, SO_TIMESTAMPING, 0, "SO_TIMESTAMPING"}, {IPPROTO_TCP, TCP_ULP, 0, "TCP_ULP"},
    {IPPROTO_TCP, TCP_REPAIR, 0, "TCP_REPAIR"},          {IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 0, "TCP_FASTOPEN_CONNECT"},
};

enum reason obstacle_in_options(struct connection *c)
{
    int fd = c->stream.fd;
    if (c->has_usual_options) /* but TLS libraries attach the kernel's part by ways of their own */
        return sys_option(fd, IPPROTO_TCP, TCP_ULP, 0) ? stream_because(&c->stream, REASON_UNUSUAL_OPTION, "TCP_ULP")
                                                       : REASON_NONE;
    for (size_t i = 0; i < COUNT_OF(kernel_only); i++)
        if (sys_option(fd, kernel_only[i].level, kernel_only[i].name, kernel_only[i].value) != kernel_only[i].value)
            return stream_because(&c->stream, REASON_UNUSUAL_OPTION, kernel_only[i].text);
    return SYS(fcntl, fd, F_GETFL) & O_ASYNC ? stream_because(&c->stream, REASON_UNUSUAL_OPTION, "O_ASYNC")
                                             : REASON_NONE;
}

const char *obstacle_option(int level, int name, const void *value, socklen_t size)
{
    for (size_t i = 0; i < COUNT_OF(kernel_only); i++)
        if (kernel_only[i].level == level && kernel_only[i].name == name)
            return value && (size < sizeof(int) || memcmp(value, &kernel_only[i].value, sizeof(int)) != 0)
                       ? kernel_only[i].text
                       : NULL;
    return NULL;
}

struct findings {
    bool has_io_uring; /* one that was made by a raw system call, and so shows only here */
    bool has_unknown_epoll_set;
};

static void walk_on(struct work_item *work);

/* A walk through /proc's list of our descriptors, a slice in each callback. */
static struct survey {
    int folder; /* -1 between walks */
    unsigned epoll_descriptors, known_epoll_descriptors;
    uint64_t began, spent;
} survey = {.folder = -1};
static struct work_item next_slice = {.run = walk_on};
static struct findings findings;
static uint64_t found_at, stale_at;

static void note_descriptor(const char *name)
{
    char target[32] = "";
    SYS(readlinkat, survey.folder, name, target, sizeof target - 1);
    findings.has_io_uring |= !strcmp(target, "anon_inode:[io_uring]") && !io_rings_have((int)strtol(name, NULL, 10));
    survey.epoll_descriptors += !strcmp(target, "anon_inode:[eventpoll]");
}

/* As getdents64 returns. */
static long note_some_descriptors(void)
{
    _Alignas(struct dirent64) char entries[512] = {0};
    long size = SYS(getdents64, survey.folder, entries, sizeof entries);
    for (long at = 0; at < size; at += ((struct dirent64 *)(void *)(entries + at))->d_reclen) {
        const char *name = entries + at + offsetof(struct dirent64, d_name);
        if (!own_fd_is((int)strtol(name, NULL, 10)))
            note_descriptor(name);
    }
    return size;
}

static void conclude(uint64_t now)
{
    /* The program may have made or closed sets meanwhile. */
    size_t known = least(survey.known_epoll_descriptors, connection_events.count_epoll_descriptors());
    findings.has_unknown_epoll_set = survey.epoll_descriptors > known;
    found_at = now;
    /* The walk grows with the descriptors: spend no more than a hundredth of the time on it. */
    stale_at = now + 100 * survey.spent;
}

static void walk_on(struct work_item *work)
{
    uint64_t began = clock_now(), now;
    long size;
    if (survey.folder < 0) /* obstacle_survey_now has overtaken it */
        return;
    do {
        size = note_some_descriptors();
        now = clock_now();
    } while (size > 0 && now - began < SLICE_TIME);
    survey.spent += slice_cost(began, now);
    if (size > 0) {
        work_schedule(work);
        return;
    }
    own_fd_close(&survey.folder);
    if (size != -ENOENT) /* else the folder was that of a service thread since replaced */
        conclude(now);
}

static bool open_survey(uint64_t now)
{
    survey = (struct survey){.began = now, .known_epoll_descriptors = connection_events.count_epoll_descriptors()};
    long folder = SYS(openat, AT_FDCWD, "/proc/thread-self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (own_fd_adopt(&survey.folder, folder))
        return true;
    conclude(now);
    findings.has_unknown_epoll_set = true; /* for all that we know */
    return false;
}

void obstacle_survey_now(void)
{
    own_fd_close(&survey.folder);
    if (!open_survey(clock_now()))
        return;
    while (note_some_descriptors() > 0)
        continue;
    own_fd_close(&survey.folder);
    conclude(clock_now());
}

uint64_t obstacle_survey(uint64_t first_asked_at)
{
    uint64_t now = clock_now();
    if (findings.has_io_uring || now < stale_at || found_at > first_asked_at)
        return 0;
    if (survey.folder < 0 && open_survey(now))
        walk_on(&next_slice);
    return found_at >= now ? 0 : now + most((now - survey.began) / 2, SLICE_TIME);
}

void obstacle_forked(void)
{
    survey.folder = -1;
}

/* A blocking call shows its own wait. A socket that does not block is waited for elsewhere. */
static bool may_wait_unseen(const struct stream *s)
{
    return !s->watchers.wait_was_seen && LIST_EMPTY(&s->watchers.registrations) &&
           SYS(fcntl, s->fd, F_GETFL) & O_NONBLOCK;
}

enum reason obstacle_in_process(const struct stream *s)
{
    if (findings.has_io_uring)
        return REASON_IO_URING;
    if (alarms_are_short() && !s->move_required)
        return REASON_DESCRIPTOR_LIMIT;
    return findings.has_unknown_epoll_set && may_wait_unseen(s) ? REASON_UNSEEN_WAIT : REASON_NONE;
}
