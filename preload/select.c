/* select and pselect, served as a poll. */
#include <fcntl.h>
#include <sys/select.h>

#include "preload/table/track.h"
#include "preload/waiting.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/scratch.h"

enum { KINDS = 3, ON_STACK = 64, BITS = 8 * sizeof(unsigned long) };

/* For the read, write and exception sets. */
static const short asked[KINDS] = {POLLIN, POLLOUT, POLLPRI};
static const short answered[KINDS] = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};

/* As words, since a set may be longer than fd_set. */
struct selection {
    int count;
    unsigned long *sets[KINDS];
    unsigned concerns; /* see prepare_to_poll */
};

static unsigned long word_of(const struct selection *s, size_t kind, int fd)
{
    return s->sets[kind] ? s->sets[kind][fd / BITS] : 0;
}

/* The next descriptor from `fd` on that is in any set, or s->count. */
static int next_selected(const struct selection *s, int fd)
{
    for (; fd < s->count; fd = (fd / BITS + 1) * BITS) {
        unsigned long rest = (word_of(s, 0, fd) | word_of(s, 1, fd) | word_of(s, 2, fd)) >> fd % BITS;
        if (rest)
            return (int)least((size_t)fd + (size_t)__builtin_ctzl(rest), (size_t)s->count);
    }
    return s->count;
}

/* Programs pass their descriptor limit with a plain fd_set, and the kernel reads only as far as its table reaches. Our
 * own descriptors stretch that table. */
static int usable_count(int count)
{
    if (count <= FD_SETSIZE || !connection_table.size || (!own_fd_is(count - 1) && SYS(fcntl, count - 1, F_GETFD) >= 0))
        return count;
    return (int)least((size_t)count, connection_table.size);
}

/* How many descriptors are selected; 0 if none of them concerns us. */
static size_t count_if_ours(struct selection *s)
{
    size_t count = 0;
    for (int fd = 0; connection_table.size && (fd = next_selected(s, fd)) < s->count; fd++, count++)
        s->concerns |= prepare_to_poll(fd);
    return s->concerns ? count : 0;
}

static void to_poll(const struct selection *s, struct pollfd *entry)
{
    for (int fd = 0; (fd = next_selected(s, fd)) < s->count; fd++, entry++) {
        *entry = (struct pollfd){.fd = fd};
        for (size_t kind = 0; kind < KINDS; kind++)
            entry->events = (short)(entry->events | (word_of(s, kind, fd) >> fd % BITS & 1 ? asked[kind] : 0));
    }
}

static bool is_ready(const struct pollfd *entry, size_t kind)
{
    return entry->events & asked[kind] && entry->revents & answered[kind];
}

/* select's count. An event that select does not report, such as a hang-up, takes its descriptor out of the poll. */
static long count_ready(struct pollfd *fds, size_t count)
{
    long ready = 0;
    for (struct pollfd *entry = fds; entry < fds + count; entry++) {
        int bits = is_ready(entry, 0) + is_ready(entry, 1) + is_ready(entry, 2);
        if (entry->revents & POLLNVAL)
            return -EBADF;
        if (entry->revents && !bits)
            entry->fd = -1;
        ready += bits;
    }
    return ready;
}

static void from_poll(const struct selection *s, const struct pollfd *fds, size_t count)
{
    for (size_t kind = 0; kind < KINDS; kind++) {
        if (!s->sets[kind])
            continue;
        memset(s->sets[kind], 0, ((size_t)s->count + BITS - 1) / BITS * sizeof(unsigned long));
        for (const struct pollfd *entry = fds; entry < fds + count; entry++)
            if (is_ready(entry, kind))
                s->sets[kind][entry->fd / BITS] |= 1UL << entry->fd % BITS;
    }
}

/* RLIMIT_NOFILE was lowered below the number of open descriptors. That hinders a poll, but not the kernel's select. */
static int leave_to_kernel(const struct selection *s, const struct wait *wait)
{
    for (int fd = 0; (fd = next_selected(s, fd)) < s->count; fd++)
        if (connection_at(fd))
            hand_over(fd, REASON_RESOURCES);
    struct timespec timeout = clock_timespec(wait->span);
    return REAL(pselect)(s->count, (void *)s->sets[0], (void *)s->sets[1], (void *)s->sets[2],
                         wait->span == NEVER ? NULL : &timeout, wait->mask);
}

static long select_by_poll(const struct selection *s, struct pollfd *fds, size_t count, struct wait *wait)
{
    long result;
    memset(fds, 0, count * sizeof *fds);
    to_poll(s, fds);
    while ((result = poll_prepared(fds, count, s->concerns, wait)) > 0 && !(result = count_ready(fds, count)))
        continue;
    if (result >= 0)
        from_poll(s, fds, count);
    return result;
}

static void abandon(void *scratch)
{
    scratch_give(scratch);
    deferral_leave();
}

/* A fiber's stack has no room for a long array. */
static OUT_OF_LINE long select_many(const struct selection *s, size_t count, struct wait *wait)
{
    volatile long result = -ENOMEM;
    deferral_enter();
    struct pollfd *fds = scratch_take(count * sizeof *fds);
    pthread_cleanup_push(abandon, fds);
    if (fds)
        result = select_by_poll(s, fds, count, wait);
    pthread_cleanup_pop(false);
    scratch_give(fds);
    return wait_finish(wait, result);
}

static int serve(const struct selection *s, size_t count, struct wait *wait)
{
    struct pollfd fds[ON_STACK];
    cancellation_point();
    long result = count <= ON_STACK ? select_by_poll(s, fds, count, wait) : select_many(s, count, wait);
    return UNLIKELY(result == -EINVAL) ? leave_to_kernel(s, wait) : (int)libc_result(result);
}

WRAPPER int select(int count, fd_set *reading, fd_set *writing, fd_set *failing, struct timeval *timeout)
{
    struct selection s = {usable_count(count), {(void *)reading, (void *)writing, (void *)failing}, 0};
    size_t selected = count_if_ours(&s);
    if (!selected || (timeout && (timeout->tv_sec < 0 || timeout->tv_usec < 0)))
        return REAL(select)(s.count, reading, writing, failing, timeout);
    struct wait wait = {.span = timeout ? clock_span(timeout->tv_sec, timeout->tv_usec * 1000) : NEVER};
    bool counts_down = wait.span && wait.span != NEVER;
    if (counts_down)
        wait_deadline(&wait, clock_now());
    int result = serve(&s, selected, &wait);
    if (timeout && counts_down) {
        struct timespec left = clock_timespec(clock_left(wait.deadline, clock_now()));
        *timeout = (struct timeval){left.tv_sec, left.tv_nsec / 1000};
    }
    return result;
}

WRAPPER int pselect(int count, fd_set *reading, fd_set *writing, fd_set *failing, const struct timespec *timeout,
                    const sigset_t *mask)
{
    struct selection s = {usable_count(count), {(void *)reading, (void *)writing, (void *)failing}, 0};
    size_t selected = count_if_ours(&s);
    if (!selected || !timeout_is_valid(timeout))
        return REAL(pselect)(s.count, reading, writing, failing, timeout, mask);
    return serve(&s, selected, &(struct wait){.span = span_of(timeout), .mask = mask});
}
