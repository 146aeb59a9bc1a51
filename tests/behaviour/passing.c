#include "tests/behaviour/passing.h"

#include "tests/support/tools.h"

struct parcel {
    struct mmsghdr message;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct cmsghdr *wrap(struct parcel *parcel)
{
    *parcel = (struct parcel){.part = {inbox, 1}};
    parcel->message.msg_hdr = (struct msghdr){.msg_iov = &parcel->part,
                                              .msg_iovlen = 1,
                                              .msg_control = parcel->control,
                                              .msg_controllen = sizeof parcel->control};
    return (struct cmsghdr *)parcel->control;
}

long send_descriptor(int channel, int fd, bool by_sendmmsg)
{
    struct parcel parcel;
    struct cmsghdr *header = wrap(&parcel);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    return by_sendmmsg ? sendmmsg(channel, &parcel.message, 1, 0) : sendmsg(channel, &parcel.message.msg_hdr, 0);
}

int receive_descriptor(int channel, int flags)
{
    int fd;
    struct parcel parcel;
    struct cmsghdr *header = wrap(&parcel);
    EXPECT(recvmsg(channel, &parcel.message.msg_hdr, flags), 1);
    memcpy(&fd, CMSG_DATA(header), sizeof fd);
    return fd;
}
