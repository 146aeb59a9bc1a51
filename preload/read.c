/* The read and receive families. */
#include <linux/tcp.h>
#include <unistd.h>

#include "preload/libc/fortify.h"
#include "preload/table/io.h"
#include "preload/table/pass.h"
#include "preload/table/track.h"
#include "sdp_core/io/options.h"

static OUT_OF_LINE ssize_t read_by_libc(int fd, void *bytes, size_t count)
{
    return REAL(read)(fd, bytes, count);
}

static ssize_t read_slowly(int fd, void *bytes, size_t count, int flags)
{
    struct transfer transfer = {&(struct iovec){bytes, count}, 1, .flags = flags};
    deferral_admit(); /* an empty read does not reach io_receive */
    ssize_t result = count ? io_receive(fd, &transfer) : STREAM_PASS;
    return result != STREAM_PASS ? result : io_passed(&transfer, read_by_libc(fd, bytes, count));
}

WRAPPER ssize_t read(int fd, void *bytes, size_t count)
{
    struct connection *c = connection_at(fd);
    return c ? try_quick_call(fd, bytes, count, 0, &c->stream.in, read_slowly) : read_by_libc(fd, bytes, count);
}

static OUT_OF_LINE ssize_t receive_slowly(int fd, void *bytes, size_t count, int flags, struct sockaddr *from,
                                          socklen_t *size)
{
    struct transfer transfer = {&(struct iovec){bytes, count}, 1, .flags = flags};
    ssize_t result = io_receive(fd, &transfer);
    if (result == STREAM_PASS)
        return io_passed(&transfer, REAL(recvfrom)(fd, bytes, count, flags, from, size));
    if (result >= 0 && from && size)
        *size = 0; /* TCP names no sender */
    return result;
}

static ssize_t recv_slowly(int fd, void *bytes, size_t count, int flags)
{
    return receive_slowly(fd, bytes, count, flags, NULL, NULL);
}

static OUT_OF_LINE ssize_t recv_by_libc(int fd, void *bytes, size_t count, int flags)
{
    return REAL(recv)(fd, bytes, count, flags);
}

WRAPPER ssize_t recv(int fd, void *bytes, size_t count, int flags)
{
    struct connection *c = connection_at(fd);
    if (!c)
        return recv_by_libc(fd, bytes, count, flags);
    if (UNLIKELY(flags & ~(MSG_DONTWAIT | MSG_NOSIGNAL)))
        return recv_slowly(fd, bytes, count, flags);
    return try_quick_call(fd, bytes, count, flags, &c->stream.in, recv_slowly);
}

WRAPPER ssize_t recvfrom(int fd, void *bytes, size_t count, int flags, struct sockaddr *from, socklen_t *size)
{
    if (!connection_at(fd))
        return REAL(recvfrom)(fd, bytes, count, flags, from, size);
    return receive_slowly(fd, bytes, count, flags, from, size);
}

WRAPPER ssize_t readv(int fd, const struct iovec *parts, int count)
{
    if (!connection_at(fd) || !io_has_bytes(parts, count))
        return REAL(readv)(fd, parts, count);
    struct transfer transfer = {parts, (size_t)count, .flags = 0};
    ssize_t result = io_receive(fd, &transfer);
    return result != STREAM_PASS ? result : io_passed(&transfer, REAL(readv)(fd, parts, count));
}

WRAPPER ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    struct transfer transfer = {parts, (size_t)count, .flags = io_socket_flags(offset, flags)};
    bool is_ours = connection_at(fd) && transfer.flags >= 0 && io_has_bytes(parts, count);
    ssize_t result = is_ours ? io_receive(fd, &transfer) : STREAM_PASS;
    return result != STREAM_PASS ? result : io_passed(&transfer, REAL(preadv2)(fd, parts, count, offset, flags));
}
ALSO_WRAPS(preadv64v2, preadv2);

/* As the kernel does, it gives what fits. Returns the room that it took. */
static size_t put_inq(struct msghdr *message, int unread)
{
    size_t room = message->msg_control ? message->msg_controllen : 0, length = least(room, CMSG_LEN(sizeof unread));
    message->msg_flags |= length < CMSG_LEN(sizeof unread) ? MSG_CTRUNC : 0;
    if (length < CMSG_LEN(0))
        return 0;
    memcpy(message->msg_control, &(struct cmsghdr){length, IPPROTO_TCP, TCP_CM_INQ}, sizeof(struct cmsghdr));
    memcpy((char *)message->msg_control + CMSG_LEN(0), &unread, length - CMSG_LEN(0));
    return least(room, CMSG_SPACE(sizeof unread));
}

static OUT_OF_LINE ssize_t receive_message(int fd, struct msghdr *message, int flags)
{
    struct transfer transfer = {message->msg_iov, message->msg_iovlen, .flags = flags};
    ssize_t result =
        io_vector_is_valid(message->msg_iov, message->msg_iovlen) ? io_receive(fd, &transfer) : STREAM_PASS;
    if (result == STREAM_PASS)
        return io_passed(&transfer, REAL(recvmsg)(fd, message, flags));
    if (result >= 0) {
        struct connection *c = connection_at(fd);
        message->msg_namelen = message->msg_name ? 0 : message->msg_namelen;
        message->msg_flags = flags & MSG_CMSG_CLOEXEC;
        message->msg_controllen = c && options_has_inq(c) ? put_inq(message, connection_inq(c)) : 0;
    }
    return result;
}

static OUT_OF_LINE ssize_t receive_other_message(int fd, struct msghdr *message, int flags)
{
    ssize_t result = REAL(recvmsg)(fd, message, flags);
    if (result >= 0 && message && message->msg_controllen)
        pass_receive(fd, message, flags);
    return result;
}

WRAPPER ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    return connection_at(fd) && message ? receive_message(fd, message, flags)
                                        : receive_other_message(fd, message, flags);
}

WRAPPER int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags, struct timespec *timeout)
{
    struct connection *c = connection_at(fd);
    if (c && timeout)
        hand_over_for(fd, "recvmmsg with a timeout");
    if (!c || c->mode == MODE_KERNEL || !messages)
        return REAL(recvmmsg)(fd, messages, count, flags, timeout);
    int saved = errno, done = 0;
    for (; (unsigned)done < least(count, IOV_MAX); done++) {
        int each = (flags & ~MSG_WAITFORONE) | (done && flags & MSG_WAITFORONE ? MSG_DONTWAIT : 0);
        ssize_t result = receive_message(fd, &messages[done].msg_hdr, each);
        if (result < 0 && !done)
            return -1;
        if (result < 0) {
            if (errno != EAGAIN && errno != EINTR)
                c->stream.error = errno;
            break;
        }
        messages[done].msg_len = (unsigned)result;
    }
    errno = saved;
    return done;
}

WRAPPER ssize_t __read_chk(int fd, void *bytes, size_t count, size_t capacity)
{
    check_fits(count, capacity);
    return read(fd, bytes, count);
}

WRAPPER ssize_t __recv_chk(int fd, void *bytes, size_t count, size_t capacity, int flags)
{
    check_fits(count, capacity);
    return recv(fd, bytes, count, flags);
}

WRAPPER ssize_t __recvfrom_chk(int fd, void *bytes, size_t count, size_t capacity, int flags, struct sockaddr *from,
                               socklen_t *size)
{
    check_fits(count, capacity);
    return recvfrom(fd, bytes, count, flags, from, size);
}
