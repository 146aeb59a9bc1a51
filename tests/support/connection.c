#include "tests/support/connection.h"

#include <netinet/tcp.h>
#include <unistd.h>

#include "tests/support/payload.h"
#include "tests/support/raw.h"
#include "tests/support/side.h"

enum { FAMILY_SHIFT = 16 };

static int far_listener;

socklen_t address_size(const union address *address)
{
    return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

int port_of(const union address *address)
{
    return ntohs(address->v4.sin_port); /* at the same place in both families */
}

static union address control_address(long query, enum family family, int port)
{
    union address address = {.v6 = {0}};
    socklen_t size = sizeof address;
    RAW(query, CONTROL_FD, (long)&address, (long)&size);
    if (family == LOOPBACK6) {
        address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    } else if (family == V4_MAPPED && address.any.sa_family == AF_INET) {
        in_addr_t v4 = address.v4.sin_addr.s_addr;
        address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_addr.s6_addr32 = {0, 0, htonl(0xffff), v4}};
    }
    address.v4.sin_port = htons((uint16_t)port);
    return address;
}

union address near_address(enum family family, int port)
{
    return control_address(side->is_near ? SYS_getsockname : SYS_getpeername, family, port);
}

union address far_address(enum family family, int port)
{
    return control_address(side->is_near ? SYS_getpeername : SYS_getsockname, family, port);
}

int open_listener(enum family family, int *port)
{
    union address address = control_address(SYS_getsockname, family, 0);
    socklen_t size = address_size(&address);
    int listener = OK(socket(address.any.sa_family, SOCK_STREAM, 0));
    OK(bind(listener, &address.any, size));
    OK(listen(listener, 64));
    OK(getsockname(listener, &address.any, &size));
    *port = port_of(&address);
    return listener;
}

static int dial(union address address, void (*prepare)(int fd))
{
    int fd = OK(socket(address.any.sa_family, SOCK_STREAM, 0));
    if (prepare)
        prepare(fd);
    OK(connect(fd, &address.any, address_size(&address)));
    return fd;
}

static int accept_one(int listener)
{
    int fd = OK(accept(listener, NULL, NULL));
    OK(close(listener));
    return fd;
}

/* Nagle's algorithm would only make the cases slow on TCP. A prepared socket keeps it. */
static long adopt(int fd)
{
    current_end()->fd = fd;
    return OK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
}

FAR_STEP(listen)
{
    int port;
    far_listener = open_listener((enum family)argument, &port);
    return port;
}

FAR_STEP(accept)
{
    return adopt(accept_one(far_listener));
}

FAR_STEP(connect)
{
    return adopt(dial(near_address((enum family)(argument >> FAMILY_SHIFT), (uint16_t)argument), NULL));
}

FAR_STEP(pong)
{
    TAKE(fd, 1);
    GIVE(fd, 1);
    return kernel_received(fd);
}

void begin_connection(void)
{
    use_connection(side->connection_count++);
}

void use_connection(int index)
{
    side->current = (int)EXPECT_RANGE(index, 0, MAX_CONNECTIONS - 1);
}

int open_connection(struct opening how)
{
    int fd;
    begin_connection();
    if (job.near_is_client) {
        fd = dial(far_address(how.near_family, (int)FAR(listen, how.far_family)), how.prepare);
        FAR(accept, 0);
    } else {
        int port;
        int listener = open_listener(how.near_family, &port);
        if (how.prepare)
            how.prepare(listener);
        FAR(connect, (int)how.far_family << FAMILY_SHIFT | port);
        fd = accept_one(listener);
    }
    current_end()->fd = fd;
    if (!how.prepare)
        adopt(fd);
    if (!how.cold)
        warm_up(fd);
    return fd;
}

/* Returns what the far kernel has received. */
static long ping(int fd)
{
    far_request("pong", 0);
    give(fd, 1);
    take(fd, 1);
    return far_result();
}

static bool ping_bypasses_tcp(int fd)
{
    struct end *end = current_end();
    long kernel_far = ping(fd);
    long kernel_near = kernel_received(fd);
    bool still = kernel_far == end->kernel_far && kernel_near == end->kernel_near;
    end->kernel_far = kernel_far;
    end->kernel_near = kernel_near;
    return still;
}

void warm_up(int fd)
{
    current_end()->fd = fd;
    if (job.path == PATH_TCP)
        prove_still_on_path(fd);
    else
        AWAIT(ping_bypasses_tcp(fd));
}

void prove_open(int fd)
{
    HERE;
    ping(fd);
    EXPECT_ERROR(recv(fd, inbox, 1, MSG_DONTWAIT), EAGAIN);
}

void prove_still_on_path(int fd)
{
    const struct end *end = current_end();
    HERE;
    long kernel_far = ping(fd);
    long kernel_near = kernel_received(fd);
    if (job.path == PATH_TCP) {
        EXPECT(kernel_far, end->sent);
        EXPECT(kernel_near, end->received);
    } else if (kernel_far != end->kernel_far || kernel_near != end->kernel_near) {
        fail("left the fast path: TCP carried %ld bytes to the far side and %ld to the near side",
             kernel_far - end->kernel_far, kernel_near - end->kernel_near);
    }
}

void prove_stays_on_tcp(int fd)
{
    for (int i = 0; i < 100; i++) {
        long kernel_far = ping(fd);
        EXPECT(kernel_far, current_end()->sent);
        sleep_us(100);
    }
    EXPECT(kernel_received(fd), current_end()->received);
}
