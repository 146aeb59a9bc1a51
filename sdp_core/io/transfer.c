#include "sdp_core/io/transfer.h"

#include "sdp_core/base/fd_gate.h"
#include "sdp_core/connection/lifetime.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/io/options.h"
#include "sdp_core/poll/poll.h"
#include "sdp_core/stream/drive.h"

enum { BULK = 256 << 10 };
/* A blocked writer reads the reader's cursor rarely: each look takes the cache line from under the reader. */
enum { WRITER_RELAX = 16 };

void transfer_measure(struct transfer *t)
{
    for (size_t i = 0; i < t->part_count; i++)
        t->left = least(t->left + least(t->parts[i].iov_len, LONGEST_CALL), LONGEST_CALL);
}

bool transfer_is_bulk(const struct transfer *t)
{
    return t->left >= BULK && !(t->flags & MSG_DONTWAIT);
}

struct iovec transfer_next(struct transfer *t)
{
    for (; t->skip == t->parts->iov_len; t->parts++, t->part_count--)
        t->skip = 0;
    char *base = t->parts->iov_base;
    return (struct iovec){base ? base + t->skip : NULL, least(t->parts->iov_len - t->skip, t->left)};
}

void transfer_advance(struct transfer *t, size_t count)
{
    t->done += count;
    while (count) {
        size_t step = least(transfer_next(t).iov_len, count);
        t->skip += step;
        t->left -= step;
        count -= step;
    }
}

/* The kernel serves a single buffer with less work. */
static long call_tcp(bool sending, int fd, const struct msghdr *message, int flags)
{
    const struct iovec *part = message->msg_iov;
    if (message->msg_iovlen == 1)
        return sys_call(sending ? SYS_sendto : SYS_recvfrom, fd, (long)part->iov_base, (long)part->iov_len, flags, 0,
                        0);
    return sys_call(sending ? SYS_sendmsg : SYS_recvmsg, fd, (long)message, flags, 0, 0, 0);
}

long transfer_by_tcp(struct transfer *t, bool sending, int fd, int flags, size_t *limit)
{
    struct iovec window[TRANSFER_WINDOW];
    struct msghdr message = {.msg_iov = window};
    struct transfer rest = *t;
    rest.left = least(rest.left, *limit);
    for (*limit = 0; rest.left && message.msg_iovlen < TRANSFER_WINDOW; message.msg_iovlen++) {
        window[message.msg_iovlen] = transfer_next(&rest);
        *limit += window[message.msg_iovlen].iov_len;
        transfer_advance(&rest, window[message.msg_iovlen].iov_len);
    }
    long count = call_tcp(sending, fd, &message, flags | MSG_DONTWAIT);
    if (count > 0)
        transfer_advance(t, (size_t)count);
    return count;
}

long transfer_fail(struct stream *s, const struct transfer *t, long error)
{
    if (t->done && error != -EAGAIN && error != -EPIPE && error != -EFAULT && error != -EBADF)
        s->error = (int)-error;
    if (error != -EAGAIN)
        drive_suspect_reset_locked(s);
    return error;
}

static void release(void *connection)
{
    connection_release(connection);
}

/* 0 to try again. */
static long block(struct connection *c, const struct transfer *t, bool sending, struct wait *wait)
{
    if (!wait->span)
        return -EAGAIN;
    if (t->flags & MSG_PEEK && t->done) { /* no event says that more has come than is unread */
        move_silent_connections();
        return wait_short_sleep(wait);
    }
    if ((sending ? c->stream.out.fast || c->stream.holders.children_have_channel : !!c->stream.in.fast) &&
        wait_spin(wait, sending ? WRITER_RELAX : 1))
        return 0;
    long ready = poll_connection(c, sending ? POLLOUT : POLLIN, wait);
    if (ready > 0)
        return 0;
    return ready ? ready : -EAGAIN;
}

long transfer_run(struct connection *c, struct transfer *t, const struct transfer_kind *kind)
{
    deferral_enter();
    if (!connection_hold(c)) {
        deferral_leave();
        return STREAM_RESTART;
    }
    /* Hold, then look; a close counts itself, then looks for holders. So does a fork that drops the claims. */
    bool is_current = c->closes == t->closes && !connection_lacks_claim(c, kind->sending ? WRITING : READING);
    long result = is_current ? kind->attempt(c, t) : STREAM_RESTART;
    if (UNLIKELY(!c->stream.in.fast && !c->stream.out.fast)) { /* a handshake may be waiting for a call */
        fd_gate_enter();
        fd_gate_leave();
    }
    if (result == -EAGAIN) {
        struct wait wait = {.span = t->flags & MSG_DONTWAIT ? 0 : options_timeout(&c->stream, kind->sending),
                            .held = {release, c}};
        for (size_t done = t->done; result == -EAGAIN && !(result = block(c, t, kind->sending, &wait));) {
            result = kind->attempt(c, t);
            if (t->done != done)
                wait_succeeded(&wait);
            done = t->done;
        }
        if (result == -EINTR && wait.span == NEVER && deferral_restarts())
            result = STREAM_RESTART;
    }
    if (UNLIKELY(result == -EBADF || result == -ENOTSOCK) && !t->done) { /* it was closed where we could not see */
        return_for_good(c, REASON_UNSEEN_IO);
        result = STREAM_RESTART;
    }
    struct direction *direction = kind->sending ? &c->stream.out : &c->stream.in;
    if (t->done && direction->fast) /* plain_count has those on TCP */
        direction_count_call(direction);
    connection_release(c);
    deferral_leave();
    return t->done ? (long)t->done : result;
}
