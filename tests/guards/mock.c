#include "tests/guards/mock.h"

#include <arpa/inet.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "sdp_core/shm/hello.h"

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(2 * sizeof(int))];
};

struct meeting_point meeting_point_of(int fd)
{
    union address own = {.v6 = {0}}, peer = own;
    OK(getsockname(fd, &own.any, &(socklen_t){sizeof own}));
    OK(getpeername(fd, &peer.any, &(socklen_t){sizeof peer}));
    struct meeting_point point = {.name.sun_family = AF_UNIX};
    int length = snprintf(point.name.sun_path + 1, sizeof point.name.sun_path - 1, "libsdp/127.0.0.1:%d/127.0.0.1:%d",
                          port_of(job.near_is_client ? &own : &peer), port_of(job.near_is_client ? &peer : &own));
    point.size = (socklen_t)(sizeof(sa_family_t) + 1 + (size_t)length);
    return point;
}

int listen_at(const struct meeting_point *point)
{
    int listener = OK(RAW(SYS_socket, AF_UNIX, SOCK_STREAM));
    OK(RAW(SYS_bind, listener, (long)&point->name, point->size));
    OK(RAW(SYS_listen, listener, 8));
    return listener;
}

int dial(const struct meeting_point *point)
{
    int link = OK(RAW(SYS_socket, AF_UNIX, SOCK_STREAM));
    AWAIT(RAW(SYS_connect, link, (long)&point->name, point->size) == 0);
    return link;
}

int answer(int listener)
{
    EXPECT(events_soon(listener, POLLIN), POLLIN);
    return OK(RAW(SYS_accept4, listener));
}

int make_proof(int socket, int link)
{
    struct stat status;
    OK(fstat(link, &status));
    int proof = OK(RAW(SYS_epoll_create1, 0));
    OK(RAW(SYS_epoll_ctl, proof, EPOLL_CTL_ADD, socket, (long)&(struct epoll_event){0, {.u64 = status.st_ino}}));
    return proof;
}

int make_memory(long size, int seals)
{
    int memory = OK(memfd_create("mock", MFD_ALLOW_SEALING));
    OK(ftruncate(memory, size));
    OK(fcntl(memory, F_ADD_SEALS, seals));
    return memory;
}

static struct msghdr message_of(struct iovec *part, union rights *rights, size_t size)
{
    return (struct msghdr){.msg_iov = part, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = size};
}

void greet(int link, struct greeting greeting)
{
    struct hello_bytes bytes = {"libsdp", greeting.version, greeting.ring_size};
    int fds[] = {greeting.proof, greeting.memory};
    size_t size = (size_t)((greeting.proof >= 0) + (greeting.memory >= 0)) * sizeof *fds;
    union rights rights = {.header = {CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&rights.header), fds, size);
    struct msghdr message = message_of(&(struct iovec){&bytes, sizeof bytes}, &rights, size ? CMSG_SPACE(size) : 0);
    long sent = RAW(SYS_sendmsg, link, (long)&message, MSG_NOSIGNAL);
    EXPECT_TRUE(sent == sizeof bytes || sent == -EPIPE); /* another user is not even listened to */
}

struct greeting await_greeting(int link)
{
    struct hello_bytes bytes = {0};
    union rights rights = {0};
    int fds[] = {-1, -1};
    struct msghdr message = message_of(&(struct iovec){&bytes, sizeof bytes}, &rights, sizeof rights);
    EXPECT_TRUE(events_soon(link, POLLIN));
    EXPECT(RAW(SYS_recvmsg, link, (long)&message), sizeof bytes);
    if (message.msg_controllen)
        memcpy(fds, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
    return (struct greeting){bytes.version, bytes.ring_size, fds[0], fds[1]};
}

void expect_hang_up(int link)
{
    EXPECT_TRUE(events_soon(link, POLLIN));
    long count = RAW(SYS_read, link, (long)inbox, 64);
    if (count != -ECONNRESET) /* which says that our own bytes were left unread */
        EXPECT(count, 0);
}

static long wait_for_ever(int set)
{
    return epoll_wait(set, &(struct epoll_event){0}, 1, -1);
}

/* A handshake goes on only while the program is in a socket call, and this one is busy playing the peer. */
void keep_a_thread_waiting(void)
{
    static struct task waiter;
    if (!waiter.function)
        start_blocked_task(&waiter, wait_for_ever, OK(epoll_create1(EPOLL_CLOEXEC)));
}

int connect_to_raw_end(int *raw_end)
{
    keep_a_thread_waiting();
    union address address = near_address(NATIVE, 0);
    socklen_t size = address_size(&address);
    int raw = OK(RAW(SYS_socket, AF_INET, SOCK_STREAM)), fd = OK(socket(AF_INET, SOCK_STREAM, 0));
    int listener = job.near_is_client ? raw : fd;
    begin_connection();
    OK(bind(listener, &address.any, size));
    OK(listen(listener, 1));
    OK(getsockname(listener, &address.any, &size));
    OK(connect(job.near_is_client ? fd : raw, &address.any, size));
    *raw_end = job.near_is_client ? OK(RAW(SYS_accept4, listener)) : raw;
    fd = job.near_is_client ? fd : OK(accept(listener, NULL, NULL));
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return fd;
}

void send_single_bytes(int fd, long count)
{
    while (count--)
        GIVE(fd, 1);
}

void capture_log(void)
{
    int file = OK(memfd_create("log", 0));
    OK(fcntl(file, F_SETFL, O_APPEND));
    OK(dup2(file, STDERR_FILENO));
}

int count_logged(const char *text)
{
    static char log[64 * KIB];
    int count = 0;
    log[OK(pread(STDERR_FILENO, log, sizeof log - 1, 0))] = '\0';
    for (const char *at = log; (at = strstr(at, text)); at++)
        count++;
    return count;
}
