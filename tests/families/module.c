#include "tests/families/module.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sdp_core/base/sys.h"

struct sockaddr_un dealer_address(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", getenv("MODULE_DEALER"));
    return address;
}

long pass_descriptor(long call, long channel, int *fd)
{
    union {
        struct cmsghdr head;
        char room[CMSG_SPACE(sizeof *fd)];
    } control = {.head = {CMSG_LEN(sizeof *fd), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {NULL, 0, &(struct iovec){&(char){0}, 1}, 1, &control, sizeof control, 0};
    memcpy(CMSG_DATA(&control.head), fd, sizeof *fd);
    long result = sys_call(call, channel, (long)&message, 0, 0, 0, 0);
    memcpy(fd, CMSG_DATA(&control.head), sizeof *fd);
    return result;
}

int module_socket(int family)
{
    struct sockaddr_un dealer = dealer_address();
    long channel = SYS(socket, AF_UNIX, SOCK_STREAM, 0);
    char byte = (char)family;
    int fd = -1;
    /* The end of file says that the dealer has closed its copy. */
    if (SYS(connect, channel, &dealer, sizeof dealer) || SYS(write, channel, &byte, 1) != 1 ||
        pass_descriptor(SYS_recvmsg, channel, &fd) != 1 || SYS(read, channel, &byte, 1))
        abort();
    SYS(close, channel);
    return fd;
}
