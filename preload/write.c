/* The write and send families. */
#include <unistd.h>

#include "preload/table/io.h"
#include "preload/table/pass.h"
#include "preload/table/track.h"

static OUT_OF_LINE ssize_t write_by_libc(int fd, const void *bytes, size_t count)
{
    return REAL(write)(fd, bytes, count);
}

/* Soft-RoCE posts by a write, under our locks, where the thread must not be cancelled. */
static OUT_OF_LINE ssize_t write_for_library(int fd, const void *bytes, size_t count)
{
    return libc_result(SYS(write, fd, bytes, count));
}

static ssize_t write_slowly(int fd, void *bytes, size_t count, int flags)
{
    struct transfer transfer = {&(struct iovec){bytes, count}, 1, .flags = flags};
    ssize_t result = io_send(fd, &transfer);
    return result != STREAM_PASS ? result : io_passed(&transfer, write_by_libc(fd, bytes, count));
}

WRAPPER ssize_t write(int fd, const void *bytes, size_t count)
{
    struct connection *c = connection_at(fd);
    if (c)
        return try_quick_call(fd, (void *)bytes, count, 0, &c->stream.out, write_slowly);
    return UNLIKELY(deferral.depth) ? write_for_library(fd, bytes, count) : write_by_libc(fd, bytes, count);
}

static OUT_OF_LINE ssize_t sendto_slowly(int fd, const void *bytes, size_t count, int flags, const struct sockaddr *to,
                                         socklen_t size)
{
    struct transfer transfer = {&(struct iovec){(void *)bytes, count}, 1, .flags = flags};
    ssize_t result = io_send(fd, &transfer);
    return result != STREAM_PASS ? result : io_passed(&transfer, REAL(sendto)(fd, bytes, count, flags, to, size));
}

static ssize_t send_slowly(int fd, void *bytes, size_t count, int flags)
{
    return sendto_slowly(fd, bytes, count, flags, NULL, 0);
}

static OUT_OF_LINE ssize_t send_by_libc(int fd, const void *bytes, size_t count, int flags)
{
    return REAL(send)(fd, bytes, count, flags);
}

WRAPPER ssize_t send(int fd, const void *bytes, size_t count, int flags)
{
    struct connection *c = connection_at(fd);
    if (!c)
        return send_by_libc(fd, bytes, count, flags);
    if (UNLIKELY(flags & ~(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE)))
        return send_slowly(fd, (void *)bytes, count, flags);
    return try_quick_call(fd, (void *)bytes, count, flags, &c->stream.out, send_slowly);
}

WRAPPER ssize_t sendto(int fd, const void *bytes, size_t count, int flags, const struct sockaddr *to, socklen_t size)
{
    if (!connection_at(fd))
        return REAL(sendto)(fd, bytes, count, flags, to, size);
    return sendto_slowly(fd, bytes, count, flags, to, size);
}

WRAPPER ssize_t writev(int fd, const struct iovec *parts, int count)
{
    if (!connection_at(fd) || !io_has_bytes(parts, count))
        return REAL(writev)(fd, parts, count);
    struct transfer transfer = {parts, (size_t)count, .flags = 0};
    ssize_t result = io_send(fd, &transfer);
    return result != STREAM_PASS ? result : io_passed(&transfer, REAL(writev)(fd, parts, count));
}

WRAPPER ssize_t pwritev2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    struct transfer transfer = {parts, (size_t)count, .flags = io_socket_flags(offset, flags)};
    if (offset == -1 && transfer.flags < 0)
        hand_over_for(fd, "pwritev2 with flags");
    bool is_ours = connection_at(fd) && transfer.flags >= 0 && io_has_bytes(parts, count);
    ssize_t result = is_ours ? io_send(fd, &transfer) : STREAM_PASS;
    return result != STREAM_PASS ? result : io_passed(&transfer, REAL(pwritev2)(fd, parts, count, offset, flags));
}
ALSO_WRAPS(pwritev64v2, pwritev2);

/* Ancillary data may carry our sockets away, and on one of them it is the kernel's business. */
static OUT_OF_LINE void hand_over_ancillary(int fd, const struct msghdr *message)
{
    if (!message->msg_control || deferral.depth)
        return;
    hand_over_for(fd, "sendmsg with ancillary data");
    pass_send(message);
}

static OUT_OF_LINE ssize_t send_message(int fd, const struct msghdr *message, int flags)
{
    struct transfer transfer = {message->msg_iov, message->msg_iovlen, .flags = flags};
    ssize_t result = io_vector_is_valid(message->msg_iov, message->msg_iovlen) ? io_send(fd, &transfer) : STREAM_PASS;
    return result != STREAM_PASS ? result : io_passed(&transfer, REAL(sendmsg)(fd, message, flags));
}

static OUT_OF_LINE ssize_t send_with_ancillary(int fd, const struct msghdr *message, int flags)
{
    hand_over_ancillary(fd, message);
    ssize_t result = connection_at(fd) ? send_message(fd, message, flags) : REAL(sendmsg)(fd, message, flags);
    if (result < 0 && message->msg_control && !deferral.depth)
        pass_withdraw(message);
    return result;
}

WRAPPER ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (message && message->msg_controllen)
        return send_with_ancillary(fd, message, flags);
    return connection_at(fd) && message ? send_message(fd, message, flags) : REAL(sendmsg)(fd, message, flags);
}

static size_t length_of(const struct msghdr *message)
{
    size_t length = 0;
    for (size_t i = 0; i < message->msg_iovlen; i++)
        length += message->msg_iov[i].iov_len;
    return length;
}

WRAPPER int sendmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags)
{
    for (size_t i = 0; messages && connection_table.size && i < least(count, IOV_MAX); i++)
        if (messages[i].msg_hdr.msg_controllen)
            hand_over_ancillary(fd, &messages[i].msg_hdr);
    struct connection *c = connection_at(fd);
    if (!c || c->mode == MODE_KERNEL || !messages)
        return REAL(sendmmsg)(fd, messages, count, flags);
    int saved = errno, done = 0;
    for (bool whole = true; whole && (unsigned)done < least(count, IOV_MAX); done++) {
        ssize_t result = send_message(fd, &messages[done].msg_hdr, flags);
        if (result < 0 && !done)
            return -1;
        if (result < 0)
            break;
        messages[done].msg_len = (unsigned)result;
        whole = (size_t)result == length_of(&messages[done].msg_hdr);
    }
    errno = saved;
    return done;
}
