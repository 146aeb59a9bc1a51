#include "tests/guards/mock.h"

#include <arpa/inet.h>
#include <sys/mman.h>
#include <sys/stat.h>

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

long send_passing(int link, const void *message, int first, int second)
{
    int fds[] = {first >= 0 ? first : second, second};
    size_t size = (size_t)((first >= 0) + (second >= 0)) * sizeof *fds;
    union rights rights = {.header = {CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&rights.header), fds, size);
    struct msghdr header =
        message_of(&(struct iovec){(void *)message, MESSAGE_SIZE}, &rights, size ? CMSG_SPACE(size) : 0);
    return RAW(SYS_sendmsg, link, (long)&header, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static void receive_passed(int link, void *message, int passed[2])
{
    union rights rights = {0};
    struct msghdr header = message_of(&(struct iovec){message, MESSAGE_SIZE}, &rights, sizeof rights);
    passed[0] = passed[1] = -1;
    EXPECT_TRUE(events_soon(link, POLLIN));
    EXPECT(RAW(SYS_recvmsg, link, (long)&header), MESSAGE_SIZE);
    if (header.msg_controllen)
        memcpy(passed, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
}

void greet(int link, struct greeting greeting)
{
    struct hello hello = {"libsdp", greeting.version, greeting.ring_size};
    long sent = send_passing(link, &hello, greeting.proof, greeting.memory);
    EXPECT_TRUE(sent == sizeof hello || sent == -EPIPE); /* another user is not even listened to */
}

struct greeting await_greeting(int link)
{
    struct hello hello = {0};
    int passed[2];
    receive_passed(link, &hello, passed);
    return (struct greeting){hello.version, hello.ring_size, passed[0], passed[1]};
}

struct message await_message(int link, int passed[2])
{
    struct message message = {0};
    while (message.type < MESSAGE_CLAIM)
        receive_passed(link, &message, passed);
    return message;
}

void *map_shared(int memory, size_t size)
{
    void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    EXPECT_TRUE(mapping != MAP_FAILED);
    return mapping;
}

void exchange_doorbells(struct mock_peer *peer)
{
    struct message message = {.type = MESSAGE_DOORBELL, .id = 1};
    int ends[2], passed[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    EXPECT(send_passing(peer->link, &message, ends[1], -1), MESSAGE_SIZE);
    receive_passed(peer->link, &message, passed);
    EXPECT(message.type, MESSAGE_DOORBELL);
    peer->doorbell = passed[0];
}

struct mock_peer meet(int fd, int raw_end)
{
    struct meeting_point point = meeting_point_of(fd);
    struct mock_peer peer = {.link = dial(&point), .side = 1};
    greet(peer.link, (struct greeting){SHM_VERSION, RING_SIZE, make_proof(raw_end, peer.link), -1});
    peer.board_fd = await_greeting(peer.link).memory;
    peer.board = map_shared(peer.board_fd, sizeof *peer.board);
    exchange_doorbells(&peer);
    return peer;
}

uint64_t key_of(int fd)
{
    union address own = {.v6 = {0}}, peer = own;
    OK(getsockname(fd, &own.any, &(socklen_t){sizeof own}));
    OK(getpeername(fd, &peer.any, &(socklen_t){sizeof peer}));
    int server = port_of(job.near_is_client ? &peer : &own);
    const uint8_t bytes[] = {127, 0, 0, 1, 127, 0, 0, 1, (uint8_t)(server >> 8), (uint8_t)server};
    uint64_t key = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < sizeof bytes; i++)
        key = (key ^ bytes[i]) * UINT64_C(0x100000001b3);
    return key + (uint64_t)port_of(job.near_is_client ? &own : &peer);
}

struct message claim(const struct mock_peer *peer, int fd, int proof, int memory)
{
    struct message message = {MESSAGE_CLAIM, !job.near_is_client, 1, 1, key_of(fd)};
    int passed[2];
    AWAIT(*board_post(peer->board, message.key) & board_post_bit(message.key, !peer->side, job.near_is_client));
    EXPECT(send_passing(peer->link, &message, proof, memory), MESSAGE_SIZE);
    message = await_message(peer->link, passed);
    EXPECT(passed[0] >= 0, message.type == MESSAGE_ACCEPT);
    return message;
}

void ring_channel(const struct mock_peer *peer, unsigned id)
{
    for (int number = 0; number < 2; number++) {
        peer->board->marks[id / IDS_A_LINE][number][!peer->side][id % IDS_A_LINE / 64] |= UINT64_C(1) << id % 64;
        peer->board->summaries[number][!peer->side].lines |= UINT64_C(1) << id / IDS_A_LINE;
    }
    send_passing(peer->link, &(struct message){.type = MESSAGE_RING}, -1, -1);
    RAW(SYS_sendto, peer->doorbell, (long)"", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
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
    while (epoll_wait(set, &(struct epoll_event){0}, 1, -1) < 0) /* a stop interrupts it */
        continue;
    return 0;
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
