/* Hands out sockets of its own network namespace: see module.h. */
#include <stdio.h>
#include <unistd.h>

#include "sdp_core/base/sys.h"
#include "tests/families/module.h"

int main(void)
{
    struct sockaddr_un address = dealer_address();
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, SOMAXCONN) ||
        puts("dealing") < 0 || fflush(stdout))
        return 1;
    for (int channel; (channel = accept(listener, NULL, NULL)) >= 0; close(channel)) {
        char family;
        int fd = read(channel, &family, 1) == 1 ? socket(family, SOCK_STREAM, 0) : -1;
        pass_descriptor(SYS_sendmsg, channel, &fd);
        close(fd);
    }
    return 1;
}
