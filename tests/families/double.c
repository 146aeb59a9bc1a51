/* Preloaded behind the library, it makes ib_sdp seem loaded: see module.h. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "packaging/sdp_inet.h"
#include "preload/libc/real.h"
#include "tests/families/module.h"

WRAPPER int access(const char *path, int mode)
{
    return strcmp(path, "/proc/net/sdp") != 0 ? (int)libc_result(SYS(faccessat, AT_FDCWD, path, mode)) : 0;
}

WRAPPER int socket(int family, int type, int protocol)
{
    if (family != AF_INET_SDP && family != AF_INET6_SDP)
        return (int)libc_result(SYS(socket, family, type, protocol));
    int fd = module_socket(family == AF_INET_SDP ? AF_INET : AF_INET6);
    SYS(fcntl, fd, F_SETFL, type & SOCK_NONBLOCK);
    SYS(fcntl, fd, F_SETFD, type & SOCK_CLOEXEC ? FD_CLOEXEC : 0);
    return fd;
}
