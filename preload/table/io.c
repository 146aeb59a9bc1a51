#include "preload/table/io.h"

#include "sdp_core/base/clock.h"

atomic_bool threads_get_cancelled;

WRAPPER int pthread_cancel(pthread_t thread)
{
    threads_get_cancelled = true;
    return REAL(pthread_cancel)(thread);
}

static inline ssize_t serve(int fd, struct transfer *transfer, long (*call)(struct connection *, struct transfer *))
{
    deferral_admit(); /* what the hot path held back */
    for (const struct transfer fresh = *transfer;; *transfer = fresh) {
        struct connection *c = connection_at(fd);
        if (!c || (c->mode == MODE_KERNEL && !c->stream.error))
            return STREAM_PASS;
        transfer->fd = fd;
        transfer->closes = c->closes;
        if (UNLIKELY(c->closing_fd == fd || connection_at(fd) != c)) {
            sys_sleep(20 * MICROSECOND);
            continue;
        }
        cancellation_point();
        long result = call(c, transfer);
        if (result != STREAM_RESTART)
            return libc_result(result);
    }
}

ssize_t io_send(int fd, struct transfer *transfer)
{
    return serve(fd, transfer, connection_send);
}

ssize_t io_receive(int fd, struct transfer *transfer)
{
    return serve(fd, transfer, connection_receive);
}

ssize_t io_passed(struct transfer *transfer, ssize_t result)
{
    plain_leave(&transfer->ticket, transfer->flags & MSG_PEEK && result > 0 ? 0 : result);
    return result;
}

bool io_vector_is_valid(const struct iovec *parts, size_t count)
{
    if (count > IOV_MAX || (count && !parts))
        return false;
    for (size_t i = 0; i < count; i++)
        if (parts[i].iov_len > SSIZE_MAX)
            return false;
    return true;
}

bool io_has_bytes(const struct iovec *parts, int count)
{
    if (!io_vector_is_valid(parts, (size_t)count))
        return false;
    while (count && !parts[count - 1].iov_len)
        count--;
    return count;
}

int io_socket_flags(off_t offset, int flags)
{
    if (offset != -1 || flags & ~(RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND))
        return -1;
    return flags & RWF_NOWAIT ? MSG_DONTWAIT : 0;
}
