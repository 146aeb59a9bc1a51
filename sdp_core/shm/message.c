#include "sdp_core/shm/message.h"

#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>

#include "sdp_core/base/peer_socket.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/shm/layout.h"

enum { MOST_PASSED = 2 };

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MOST_PASSED * sizeof(int))];
};

long message_send(int link, const void *message, struct passed passed)
{
    const int kinds[] = {passed.proof, passed.memory, passed.doorbell};
    union rights rights = {0};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(kinds) && count < MOST_PASSED; i++)
        if (kinds[i] >= 0)
            memcpy(CMSG_DATA(&rights.header) + count++ * sizeof(int), &kinds[i], sizeof(int));
    rights.header.cmsg_len = CMSG_LEN(count * sizeof(int));
    rights.header.cmsg_level = SOL_SOCKET;
    rights.header.cmsg_type = SCM_RIGHTS;
    struct msghdr header = {.msg_iov = &(struct iovec){(void *)message, MESSAGE_SIZE},
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0};
    long sent = SYS(sendmsg, link, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent == -ECONNRESET)
        return -EPIPE;
    return sent < 0 ? sent : 0;
}

/* The kernel gives a peek the descriptors of the first message that has any, even if that is a later one. */
static long peek(int link, struct msghdr *header)
{
    long count = SYS(recvmsg, link, header, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count == MESSAGE_SIZE)
        return 0;
    if (count > 0)
        return -EPROTO;
    return count == -EAGAIN ? count : -EPIPE;
}

long message_peek(int link, void *message, bool *descriptors_wait)
{
    struct msghdr header = {.msg_iov = &(struct iovec){message, MESSAGE_SIZE}, .msg_iovlen = 1};
    long result = peek(link, &header);
    *descriptors_wait = header.msg_flags & MSG_CTRUNC;
    return result;
}

bool message_skip(int link)
{
    struct msghdr header = {.msg_iov = &(struct iovec){(char[MESSAGE_SIZE]){0}, MESSAGE_SIZE}, .msg_iovlen = 1};
    SYS(recvmsg, link, &header, MSG_DONTWAIT);
    return header.msg_flags & MSG_CTRUNC;
}

/* NULL for any other kind of descriptor, whose close might block. Each question is one that only that kind answers. */
static int *place_for(int fd, int link, struct passed *passed)
{
    if (passed->proof < 0 && SYS(epoll_ctl, fd, EPOLL_CTL_DEL, link, NULL) == -ENOENT)
        return &passed->proof;
    if (passed->memory < 0 && SYS(fcntl, fd, F_GET_SEALS) >= 0)
        return &passed->memory;
    return passed->doorbell < 0 && peer_socket_is_connected_stream(fd) ? &passed->doorbell : NULL;
}

long message_receive(int link, void *message, struct passed *passed)
{
    union rights rights = {0};
    struct msghdr header = {.msg_iov = &(struct iovec){message, MESSAGE_SIZE},
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = sizeof rights};
    *passed = NOTHING_PASSED;
    if (!peer_socket_can_close_passed(MOST_PASSED))
        return -ENOBUFS;
    long result = peek(link, &header);
    size_t count = rights.header.cmsg_type == SCM_RIGHTS ? (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int) : 0;
    if (!result && header.msg_flags & MSG_CTRUNC)
        result = count < MOST_PASSED ? -EMFILE : -EPROTO;
    for (size_t i = 0; i < count; i++) {
        int fd;
        memcpy(&fd, CMSG_DATA(&rights.header) + i * sizeof fd, sizeof fd);
        int *place = place_for(fd, link, passed);
        if (place) {
            *place = fd;
        } else {
            peer_socket_close_passed(fd);
            result = -EPROTO;
        }
    }
    if (!result && message_skip(link))
        return 0;
    /* They belong to a message that is still unread. So this is not their last close, and its doorbell must stay up. */
    if (passed->doorbell >= 0)
        SYS(close, passed->doorbell);
    passed->doorbell = -1;
    passed_close(passed);
    return result;
}

void passed_close(struct passed *passed)
{
    if (passed->proof >= 0)
        SYS(close, passed->proof);
    if (passed->memory >= 0)
        SYS(close, passed->memory);
    if (passed->doorbell >= 0)
        peer_socket_close_shared(passed->doorbell);
    *passed = NOTHING_PASSED;
}

struct hello hello_make(size_t ring_size)
{
    return (struct hello){"libsdp", SHM_VERSION, (uint32_t)ring_size};
}

enum reason hello_check(const struct hello *hello)
{
    struct hello ours = hello_make(0);
    size_t size = hello->ring_size;
    if (memcmp(hello->magic, ours.magic, sizeof ours.magic) != 0)
        return REASON_UNPROVEN;
    if (hello->version != ours.version)
        return REASON_VERSION;
    return size >= SHM_SMALLEST_RING && size <= SHM_LARGEST_RING && !(size & (size - 1)) ? REASON_NONE
                                                                                         : REASON_UNPROVEN;
}
