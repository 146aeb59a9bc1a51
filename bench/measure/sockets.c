#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <unistd.h>

#include "bench/measure/measure.h"

static union {
    struct sockaddr any;
    struct sockaddr_in inet;
    struct sockaddr_un local;
} address;
static socklen_t address_size;
static int family, receive_flags;

static void parse_address(void)
{
    char kind[7], host[INET_ADDRSTRLEN], port[6];
    if (sscanf(options.address, "unix:%107[^\n]", address.local.sun_path) == 1) {
        family = address.local.sun_family = AF_UNIX;
        address_size = sizeof address.local;
        return;
    }
    check(sscanf(options.address, "%6[a-z]:%15[0-9.]:%5[0-9]", kind, host, port) == 3 &&
              (!strcmp(kind, "tcp") || !strcmp(kind, "polled") || !strcmp(kind, "smc")) &&
              inet_aton(host, &address.inet.sin_addr),
          "reading the address");
    family = strcmp(kind, "smc") ? AF_INET : AF_SMC;
    receive_flags = strcmp(kind, "polled") ? 0 : MSG_DONTWAIT;
    address.inet.sin_family = AF_INET;
    address.inet.sin_port = htons((uint16_t)strtoul(port, NULL, 10));
    address_size = sizeof address.inet;
}

static int new_socket(void)
{
    if (!family)
        parse_address();
    int fd = socket(family, SOCK_STREAM, 0);
    check(fd >= 0, "socket");
    return fd;
}

static int without_delay(int fd)
{
    check(family == AF_UNIX || !setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), "TCP_NODELAY");
    return fd;
}

int listen_at_address(void)
{
    int fd = new_socket();
    if (family == AF_UNIX)
        unlink(address.local.sun_path);
    check(!bind(fd, &address.any, address_size) && !listen(fd, SOMAXCONN), "listening");
    return fd;
}

int accept_client(int listener)
{
    int fd = accept(listener, NULL, NULL);
    check(fd >= 0, "accept");
    return without_delay(fd);
}

int connect_to_address(void)
{
    int fd = new_socket();
    check(!connect(fd, &address.any, address_size), "connect");
    return without_delay(fd);
}

void send_all(int fd, const void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t sent = send(fd, (const char *)bytes + done, count - done, 0);
        if (sent <= 0)
            check(false, "send");
        done += (size_t)sent;
    }
}

bool receive_all(int fd, void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t received = recv(fd, (char *)bytes + done, count - done, receive_flags);
        if (received <= 0) {
            if (received && errno == EAGAIN)
                continue;
            check(!received && !done, "recv");
            return false;
        }
        done += (size_t)received;
    }
    return true;
}

void exchange(int fd, void *bytes, size_t count)
{
    send_all(fd, bytes, count);
    check(receive_all(fd, bytes, count), "awaiting the echo");
}

int watch_for_input(int epoll, int fd)
{
    if (epoll < 0)
        epoll = epoll_create1(0);
    check(!epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}), "epoll_ctl");
    return epoll;
}
