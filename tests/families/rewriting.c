/* Sockets that the rules hand to a kernel family. The peers are raw sockets, which the library never sees. */
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/families/families.h"
#include "tests/families/module.h"

enum net { TCP, FAMILY };
enum { SOON_MS = 10000, A_WHILE_MS = 50, MARK = 77 };

static bool has_double(void)
{
    return getenv("MODULE_DEALER");
}

/* Without the double the family is SMC, which meets plain TCP. */
static int raw_socket(enum net net, int version)
{
    return net == FAMILY && has_double() ? module_socket(version) : (int)SYS(socket, version, SOCK_STREAM, 0);
}

static int raw_listener(enum net net, int version, int backlog)
{
    union address address = loopback(version);
    int fd = raw_socket(net, version);
    sys_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    REQUIRE(!SYS(bind, fd, &address, address_size(&address)) && !SYS(listen, fd, backlog));
    return fd;
}

/* Or a negative errno. */
static int raw_client(enum net net)
{
    union address address = loopback(AF_INET);
    int fd = raw_socket(net, AF_INET);
    long error = SYS(connect, fd, &address, sizeof address.v4);
    return error ? (int)error : fd;
}

static int raw_accept(int listener)
{
    return (int)SYS(accept4, listener, NULL, NULL, 0);
}

/* Its queue is full, so a connection stays unanswered until raw_accept. */
static int deaf_listener(void)
{
    int listener = raw_listener(FAMILY, AF_INET, 0);
    REQUIRE(raw_client(FAMILY) >= 0);
    return listener;
}

static int events_within(int fd, int events, int milliseconds)
{
    struct pollfd entry = {fd, (short)events, 0};
    REQUIRE(poll(&entry, 1, milliseconds) >= 0);
    return entry.revents;
}

static int set_with(int fd, uint32_t events)
{
    int set = epoll_create1(0);
    REQUIRE(!epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {.u64 = MARK}}));
    return set;
}

static uint32_t set_events_within(int set, int milliseconds)
{
    struct epoll_event event;
    int count = epoll_wait(set, &event, 1, milliseconds);
    REQUIRE(!count || (count == 1 && event.data.u64 == MARK));
    return count ? event.events : 0;
}

static void are_joined(int ours, int raw)
{
    char byte;
    REQUIRE(write(ours, "?", 1) == 1 && SYS(read, raw, &byte, 1) == 1 && SYS(write, raw, "!", 1) == 1);
    REQUIRE(events_within(ours, POLLIN, SOON_MS) == POLLIN && read(ours, &byte, 1) == 1 && byte == '!');
}

static int connecting(int version)
{
    union address address = loopback(version);
    int fd = socket(version, SOCK_STREAM | SOCK_NONBLOCK, 0);
    REQUIRE_ERROR(connect(fd, AT(address)), EINPROGRESS);
    return fd;
}

static int listening(int fd)
{
    union address address = loopback(AF_INET);
    REQUIRE(!bind(fd, AT(address)) && !listen(fd, SOMAXCONN));
    return fd;
}

/* A socket with everything that a swap must keep. */
struct dressed {
    int fd, copy, set, buffer;
};

static struct dressed dress(void)
{
    struct dressed d = {.fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
    d.copy = dup(d.fd);
    d.set = set_with(d.copy, EPOLLIN);
    REQUIRE(!setsockopt(d.fd, SOL_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    REQUIRE(!setsockopt(d.fd, SOL_TCP, TCP_KEEPIDLE, &(int){MARK}, sizeof(int)));
    REQUIRE(!setsockopt(d.fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)));
    REQUIRE(!setsockopt(d.fd, SOL_SOCKET, SO_RCVBUF, &(int){100000}, sizeof(int)));
    REQUIRE(!fcntl(d.fd, F_SETOWN, getpid()));
    d.buffer = option_of(d.fd, SOL_SOCKET, SO_RCVBUF);
    return d;
}

static void is_still_dressed(const struct dressed *d)
{
    REQUIRE(option_of(d->copy, SOL_TCP, TCP_NODELAY) && option_of(d->fd, SOL_TCP, TCP_KEEPIDLE) == MARK);
    REQUIRE(option_of(d->fd, SOL_SOCKET, SO_KEEPALIVE) && option_of(d->fd, SOL_SOCKET, SO_RCVBUF) == d->buffer);
    REQUIRE(!option_of(d->fd, SOL_SOCKET, SO_REUSEADDR) && fcntl(d->copy, F_GETOWN) == getpid());
    REQUIRE(fcntl(d->copy, F_GETFL) & O_NONBLOCK && fcntl(d->fd, F_GETFD) && !fcntl(d->copy, F_GETFD));
    /* Once SMC has fallen back, SO_DOMAIN is TCP's. */
    char protocol[16] = "";
    REQUIRE(fgetxattr(d->copy, "system.sockprotoname", protocol, sizeof protocol) > 0);
    REQUIRE(has_double() || !strcmp(protocol, "SMC"));
}

static void client_keeps_all(void)
{
    union address address = loopback(AF_INET), local = address, seen;
    int listener = raw_listener(FAMILY, AF_INET, 1);
    struct dressed d = dress();
    local.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1);
    REQUIRE(!bind(d.fd, AT(local)));
    REQUIRE_ERROR(connect(d.fd, AT(address)), EINPROGRESS);
    REQUIRE(events_within(d.copy, POLLOUT, SOON_MS) == POLLOUT && !option_of(d.fd, SOL_SOCKET, SO_ERROR));
    int server = raw_accept(listener);
    REQUIRE(address_of_peer(&seen, server) && address_same_host(&seen, &local));
    REQUIRE(address_port(&seen) == address_port(&local));
    is_still_dressed(&d);
    are_joined(d.fd, server);
    are_joined(d.copy, server);
    REQUIRE(!set_events_within(d.set, 0) && SYS(write, server, "", 1) == 1);
    REQUIRE(set_events_within(d.set, SOON_MS) == EPOLLIN);
    REQUIRE(!close(d.fd) && read(d.copy, &seen, 1) == 1 && !close(d.copy) && !SYS(read, server, &seen, 1));
}

static void server_keeps_all(void)
{
    struct dressed d = dress();
    listening(d.fd);
    is_still_dressed(&d);
    REQUIRE(!set_events_within(d.set, 0));
    int client = raw_client(FAMILY);
    REQUIRE(set_events_within(d.set, SOON_MS) == EPOLLIN);
    int server = accept(d.copy, NULL, NULL);
    REQUIRE(option_of(server, SOL_TCP, TCP_KEEPIDLE) == MARK && !(fcntl(server, F_GETFL) & O_NONBLOCK));
    are_joined(server, client);
    REQUIRE_ERROR(accept(d.fd, NULL, NULL), EAGAIN);
    REQUIRE(!close(d.fd) && !close(d.copy));
    REQUIRE(raw_client(FAMILY) == -ECONNREFUSED && raw_client(TCP) == -ECONNREFUSED);
}

static void connect_reaches(enum net net)
{
    for (int version = AF_INET; version <= AF_INET6; version += AF_INET6 - AF_INET) {
        union address address = loopback(version);
        int listener = raw_listener(net, version, 1), fd = socket(version, SOCK_STREAM, 0);
        REQUIRE(!connect(fd, AT(address)) && !(fcntl(fd, F_GETFL) & O_NONBLOCK));
        are_joined(fd, raw_accept(listener));
        fd = connecting(version);
        REQUIRE(set_events_within(set_with(fd, EPOLLIN | EPOLLOUT | EPOLLET), SOON_MS) == EPOLLOUT);
        are_joined(fd, raw_accept(listener));
        REQUIRE(!sys_poll_now(listener, POLLIN));
    }
}

static void client_prefers_family(void)
{
    int by_tcp = raw_listener(TCP, AF_INET, 1);
    connect_reaches(FAMILY);
    REQUIRE(!sys_poll_now(by_tcp, POLLIN));
}

static void client_takes_tcp(void)
{
    connect_reaches(TCP);
}

static void client_is_refused(void)
{
    union address address = loopback(AF_INET);
    REQUIRE_ERROR(connect(socket(AF_INET, SOCK_STREAM, 0), AT(address)), ECONNREFUSED);
    int fd = connecting(AF_INET);
    REQUIRE(events_within(fd, POLLOUT, SOON_MS) & POLLERR && option_of(fd, SOL_SOCKET, SO_ERROR) == ECONNREFUSED);
}

static void client_shuns_tcp(void)
{
    raw_listener(TCP, AF_INET, 1);
    client_is_refused();
}

static int unanswered(void)
{
    union address address = loopback(AF_INET);
    int fd = connecting(AF_INET), set = set_with(fd, EPOLLIN | EPOLLOUT);
    REQUIRE(!events_within(fd, POLLIN | POLLOUT, A_WHILE_MS) && !set_events_within(set, A_WHILE_MS));
    REQUIRE_ERROR(connect(fd, AT(address)), EALREADY);
    REQUIRE_ERROR(write(fd, "", 1), EAGAIN);
    REQUIRE_ERROR(read(fd, &address, 1), EAGAIN);
    REQUIRE(!option_of(fd, SOL_SOCKET, SO_ERROR) && !setsockopt(fd, SOL_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    return fd;
}

static void late_answer(void)
{
    int listener = deaf_listener(), fd = unanswered();
    raw_accept(listener);
    REQUIRE(!fcntl(fd, F_SETFL, 0));
    REQUIRE(write(fd, "", 1) == 1 && option_of(fd, SOL_TCP, TCP_NODELAY) && !(fcntl(fd, F_GETFL) & O_NONBLOCK));
    REQUIRE(SYS(read, raw_accept(listener), &(char){0}, 1) == 1);
}

/* The wait began before the connection changed its socket, or its course. */
static void falls_back_while_awaited(int fd, int by_tcp)
{
    REQUIRE(events_within(fd, POLLOUT, SOON_MS) == POLLOUT && !option_of(fd, SOL_SOCKET, SO_ERROR));
    are_joined(fd, raw_accept(by_tcp));
}

static void late_refusal(void)
{
    int listener = deaf_listener(), fd = unanswered();
    SYS(close, listener);
    falls_back_while_awaited(fd, raw_listener(TCP, AF_INET, 1));
}

static void no_answer(void)
{
    int by_tcp = raw_listener(TCP, AF_INET, 1);
    deaf_listener();
    falls_back_while_awaited(connecting(AF_INET), by_tcp);
}

static void close_and_fork_while_unanswered(void)
{
    int status, by_tcp = raw_listener(TCP, AF_INET, 1);
    deaf_listener();
    REQUIRE(!close(unanswered()) && !events_within(by_tcp, POLLIN, A_WHILE_MS));
    int fd = unanswered();
    if (!fork()) {
        falls_back_while_awaited(fd, by_tcp);
        _exit(0);
    }
    REQUIRE(!close(fd) && wait(&status) > 0 && !status);
}

static void server_listens_twice(void)
{
    int listener = listening(socket(AF_INET, SOCK_STREAM, 0)), set = set_with(listener, EPOLLIN | EPOLLEXCLUSIVE);
    for (enum net net = TCP; net <= FAMILY; net++) {
        fd_set readable;
        FD_ZERO(&readable);
        FD_SET(listener, &readable);
        REQUIRE(!events_within(listener, POLLIN, A_WHILE_MS) && !set_events_within(set, 0));
        int client = raw_client(net);
        REQUIRE(events_within(listener, POLLIN, SOON_MS) == POLLIN && set_events_within(set, SOON_MS) == EPOLLIN);
        REQUIRE(select(listener + 1, &readable, NULL, NULL, NULL) == 1);
        int server = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
        REQUIRE(fcntl(server, F_GETFL) & O_NONBLOCK);
        are_joined(server, client);
    }
    REQUIRE(!epoll_ctl(set, EPOLL_CTL_DEL, listener, NULL) && raw_client(FAMILY) >= 0 && !set_events_within(set, 0));
    REQUIRE(!shutdown(listener, SHUT_RDWR) && raw_client(FAMILY) == -ECONNREFUSED);
    REQUIRE_ERROR(accept(listener, NULL, NULL), EINVAL);
}

static void server_shuns_tcp(void)
{
    int listener = listening(socket(AF_INET, SOCK_STREAM, 0)), client = raw_client(FAMILY);
    union address address = loopback(AF_INET);
    are_joined(accept(listener, NULL, NULL), client);
    REQUIRE(raw_client(TCP) == -ECONNREFUSED);
    int second = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(!bind(second, AT(address)));
    REQUIRE_ERROR(listen(second, 1), EADDRINUSE);
}

static void server_on_every_address(void)
{
    union address address = {.v6 = {AF_INET6, loopback(AF_INET).v4.sin_port, 0, IN6ADDR_ANY_INIT, 0}};
    int listener = socket(AF_INET6, SOCK_STREAM, 0);
    REQUIRE(!bind(listener, AT(address)) && !listen(listener, 1));
    int client = raw_client(FAMILY);
    are_joined(accept(listener, NULL, NULL), client);
    REQUIRE(raw_client(TCP) >= 0);
}

static void server_takes_tcp(void)
{
    int listener = listening(socket(AF_INET, SOCK_STREAM, 0)), client = raw_client(TCP);
    REQUIRE(option_of(listener, SOL_SOCKET, SO_DOMAIN) == AF_INET);
    REQUIRE(!has_double() || raw_client(FAMILY) == -ECONNREFUSED);
    are_joined(accept(listener, NULL, NULL), client);
}

/* Each worker takes one connection and keeps it, so none may be left asleep on one listener alone. */
static void workers_block_in_accept(void)
{
    enum { WORKERS = 8 };
    int status, listener = listening(socket(AF_INET, SOCK_STREAM, 0));
    for (int i = 0; i < WORKERS; i++)
        if (!fork())
            _exit(write(accept(listener, NULL, NULL), "", 1) != 1);
    poll(NULL, 0, A_WHILE_MS);
    for (int i = 0; i < WORKERS; i++) {
        REQUIRE(SYS(read, raw_client(i < WORKERS / 2 ? TCP : FAMILY), &status, 1) == 1);
        REQUIRE(wait(&status) > 0 && !status);
    }
}

static void connect_in_handler(int signal)
{
    (void)signal;
    raw_client(FAMILY);
}

static void accept_is_interrupted(void)
{
    int listener = listening(socket(AF_INET, SOCK_STREAM, 0));
    timer_t timer;
    REQUIRE(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGUSR1}, &timer));
    for (int flags = SA_RESTART; flags >= 0; flags -= SA_RESTART) {
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = connect_in_handler, .sa_flags = flags}, NULL);
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 300000000}, NULL);
        if (!flags)
            REQUIRE_ERROR(accept(listener, NULL, NULL), EINTR);
        REQUIRE(accept(listener, NULL, NULL) >= 0);
    }
    REQUIRE(!setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 10000}, sizeof(struct timeval)));
    REQUIRE_ERROR(accept(listener, NULL, NULL), EAGAIN);
}

const struct family_case rewriting_cases[] = {
    CASE(client_keeps_all),
    CASE(server_keeps_all),
    CASE(client_prefers_family),
    CASE(client_takes_tcp),
    CASE(client_is_refused),
    CASE(client_shuns_tcp),
    CASE(late_answer),
    CASE(late_refusal),
    CASE(no_answer),
    CASE(close_and_fork_while_unanswered),
    CASE(server_listens_twice),
    CASE(server_shuns_tcp),
    CASE(server_on_every_address),
    CASE(server_takes_tcp),
    CASE(workers_block_in_accept),
    CASE(accept_is_interrupted),
    {0},
};
