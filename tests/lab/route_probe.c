/* usage: route_probe ADDRESS PORT [mark=N] [device=NAME] [source=ADDRESS] [tos=N] [owner=UID] [no-netlink]
 * Connects with those options, gives up root, and prints the tunnel check's verdict on the socket. */
#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "sdp_core/verbs/tunnel.h"

enum { NOBODY = 65534 };

static void require(bool holds, const char *what)
{
    if (!holds)
        err(EXIT_FAILURE, "%s", what);
}

static struct addrinfo *parse_address(const char *host, const char *port)
{
    struct addrinfo *address;
    require(!getaddrinfo(host, port, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &address), host);
    return address;
}

/* As systemd's RestrictAddressFamilies does. */
static int forbid_netlink(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_NETLINK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EAFNOSUPPORT),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(code), code});
}

static long apply(int fd, const char *name, const char *value)
{
    int number = (int)strtol(value, NULL, 0);
    if (!strcmp(name, "mark"))
        return sys_set_option(fd, SOL_SOCKET, SO_MARK, number);
    if (!strcmp(name, "tos"))
        return sys_set_option(fd, SOL_IP, IP_TOS, number);
    if (!strcmp(name, "owner"))
        return fchown(fd, (uid_t)number, (gid_t)-1);
    if (!strcmp(name, "device"))
        return setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, value, (socklen_t)strlen(value));
    if (!strcmp(name, "no-netlink"))
        return forbid_netlink();
    require(!strcmp(name, "source"), "an unknown option");
    struct addrinfo *source = parse_address(value, NULL);
    return bind(fd, source->ai_addr, source->ai_addrlen);
}

int main(int argc, char **argv)
{
    require(argc >= 3, "too few arguments");
    struct addrinfo *server = parse_address(argv[1], argv[2]);
    int fd = socket(server->ai_family, SOCK_STREAM, 0);
    struct rendezvous rendezvous = {.socket = &fd};
    for (int i = 3; i < argc; i++) {
        char *value = argv[i], *name = strsep(&value, "=");
        require(!apply(fd, name, value ?: ""), name);
    }
    alarm(20);
    require(!connect(fd, server->ai_addr, server->ai_addrlen), "connect");
    require(address_of_socket(&rendezvous.local, fd) && address_of_peer(&rendezvous.peer, fd), "the addresses");
    require(!setuid(NOBODY), "setuid");
    puts(reason_code(tunnel_obstacle(&rendezvous)));
    return EXIT_SUCCESS;
}
