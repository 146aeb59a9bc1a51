#include "sdp_core/shm/hello.h"

#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>

#include "sdp_core/base/peer_socket.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/shm/layout.h"

static const struct hello_bytes ours = {"libsdp", SHM_VERSION, 0};
_Static_assert(sizeof ours == 16, "every version begins with these bytes");

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(2 * sizeof(int))];
};

enum reason hello_send(int link, const struct hello *hello)
{
    struct hello_bytes bytes = ours;
    bytes.ring_size = (uint32_t)hello->ring_size;
    int fds[] = {hello->proof, hello->memory};
    size_t size = hello->memory < 0 ? sizeof *fds : sizeof fds;
    union rights rights = {0};
    rights.header = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&rights.header), fds, size);
    struct msghdr message = {.msg_iov = &(struct iovec){&bytes, sizeof bytes},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = CMSG_SPACE(size)};
    long sent = SYS(sendmsg, link, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent == -EPIPE || sent == -ECONNRESET)
        return REASON_NO_PEER;
    return sent < 0 ? reason_of_error(sent) : REASON_NONE;
}

enum reason hello_decode(const void *bytes, size_t count, size_t *ring_size)
{
    struct hello_bytes theirs;
    if (count != sizeof theirs)
        return REASON_UNPROVEN;
    memcpy(&theirs, bytes, sizeof theirs);
    if (memcmp(theirs.magic, ours.magic, sizeof ours.magic) != 0)
        return REASON_UNPROVEN;
    if (theirs.version != ours.version)
        return REASON_VERSION;
    *ring_size = theirs.ring_size;
    bool fits = *ring_size >= SHM_SMALLEST_RING && *ring_size <= SHM_LARGEST_RING && !(*ring_size & (*ring_size - 1));
    return fits ? REASON_NONE : REASON_UNPROVEN;
}

/* Only a memfd and an epoll descriptor answer so, and their closes never block. */
static bool is_harmless(int fd, int link)
{
    return fd < 0 || SYS(epoll_ctl, fd, EPOLL_CTL_DEL, link, NULL) == -ENOENT || SYS(fcntl, fd, F_GET_SEALS) >= 0;
}

enum reason hello_receive(int link, struct hello *hello)
{
    struct hello_bytes bytes;
    union rights rights = {0};
    int fds[] = {-1, -1};
    struct msghdr message = {.msg_iov = &(struct iovec){&bytes, sizeof bytes},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof rights};
    *hello = (struct hello){.proof = -1, .memory = -1};
    if (!peer_socket_can_close_passed(COUNT_OF(fds)))
        return REASON_RESOURCES;
    long count = SYS(recvmsg, link, &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count <= 0)
        return count == -EAGAIN ? REASON_NOT_BUSY : REASON_NO_PEER;
    if (message.msg_controllen && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, CMSG_DATA(&rights.header), least(rights.header.cmsg_len - CMSG_LEN(0), sizeof fds));
    bool is_sound = !(message.msg_flags & MSG_CTRUNC);
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        if (!is_harmless(fds[i], link)) {
            peer_socket_close_passed(fds[i]);
            fds[i] = -1;
            is_sound = false;
        }
    }
    *hello = (struct hello){.proof = fds[0], .memory = fds[1]};
    if (!is_sound) /* the message stays unread, for the link's close */
        return REASON_UNPROVEN;
    SYS(recvfrom, link, &bytes, count, MSG_DONTWAIT);
    return hello_decode(&bytes, (size_t)count, &hello->ring_size);
}

void hello_close(struct hello *hello)
{
    if (hello->proof >= 0)
        SYS(close, hello->proof);
    if (hello->memory >= 0)
        SYS(close, hello->memory);
    hello->proof = hello->memory = -1;
}
