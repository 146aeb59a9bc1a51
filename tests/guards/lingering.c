/* A peer passes a socket whose last close would block. The service thread goes on, and moves another connection. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/prctl.h>

#include "tests/guards/mock.h"

enum { LINGER_SECONDS = 1000, OPTION_PASS_RIGHTS = 83, MOST_PASSED = 3 };

static int raw_end, listener, link_fd = -1;
static struct meeting_point point;

/* Its bytes can never leave, as the listener accepts nobody. */
static int make_lingering_socket(void)
{
    union address address;
    socklen_t size = sizeof address;
    int fd = OK(RAW(SYS_socket, AF_INET, SOCK_STREAM));
    OK(RAW(SYS_getsockname, listener, (long)&address, (long)&size));
    OK(RAW(SYS_connect, fd, (long)&address, size));
    while (RAW(SYS_sendto, fd, (long)inbox, 64L * KIB, MSG_DONTWAIT) > 0)
        continue;
    OK(RAW(SYS_setsockopt, fd, SOL_SOCKET, SO_LINGER, (long)&(struct linger){1, LINGER_SECONDS},
           sizeof(struct linger)));
    return fd;
}

/* A hello, with the socket behind `harmless` other descriptors. */
static void pass(int harmless)
{
    struct hello bytes = {"libsdp", SHM_VERSION, RING_SIZE};
    int fds[MOST_PASSED] = {make_proof(raw_end, link_fd), make_memory(0, 0)};
    size_t size = (size_t)(harmless + 1) * sizeof *fds;
    fds[harmless] = make_lingering_socket();
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof fds)];
    } rights = {.header = {CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&rights.header), fds, size);
    struct msghdr message = {.msg_iov = &(struct iovec){&bytes, sizeof bytes},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = CMSG_SPACE(size)};
    EXPECT(RAW(SYS_sendmsg, link_fd, (long)&message, MSG_NOSIGNAL), sizeof bytes);
}

static void install_unseen(struct sock_fprog filter, long flags)
{
    OK(RAW(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1));
    OK(RAW(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, (long)&filter));
}

static pid_t fork_unseen(void)
{
    return OK(RAW(SYS_clone, SIGCHLD));
}

/* This process is stopped meanwhile, so that the message holds the socket last when the library finds it. */
static void pass_from_another_process(int harmless)
{
    pid_t self = getpid(), child = fork_unseen();
    if (child) {
        expect_success(child);
        return;
    }
    OK(kill(self, SIGSTOP));
    pid_t passer = fork_unseen();
    if (!passer) {
        if (link_fd < 0)
            link_fd = dial(&point);
        pass(harmless);
    } else {
        expect_success(passer);
        OK(kill(self, SIGCONT));
    }
    RAW(SYS_exit_group, 0);
}

static int open_busy_connection(void)
{
    union address address = near_address(NATIVE, 0);
    listener = OK(RAW(SYS_socket, AF_INET, SOCK_STREAM));
    OK(RAW(SYS_bind, listener, (long)&address, address_size(&address)));
    OK(RAW(SYS_listen, listener, 1));
    int fd = connect_to_raw_end(&raw_end);
    send_single_bytes(fd, BUSY_CALLS);
    point = meeting_point_of(fd);
    return fd;
}

/* False if no Unix socket has a name that begins so. */
static bool find_point(const char *prefix)
{
    char line[256], *name = NULL;
    FILE *sockets = fopen("/proc/net/unix", "r");
    EXPECT_TRUE(sockets);
    while (!name && fgets(line, sizeof line, sockets))
        name = strstr(line, prefix);
    OK(fclose(sockets));
    if (!name)
        return false;
    size_t length = strcspn(name, "\n");
    memmove(point.name.sun_path + 1, name, length);
    point.size = (socklen_t)(sizeof(sa_family_t) + 1 + length);
    return true;
}

BODY(pass_in_the_hello)
{
    open_busy_connection();
    AWAIT(find_point(point.name.sun_path + 1));
    pass_from_another_process((int)variant);
    open_connection((struct opening){0});
}
ROW(as_the_proof, UNCONNECTED | FAST, pass_in_the_hello, 0)
ROW(as_the_memory, UNCONNECTED | FAST, pass_in_the_hello, 1)
ROW(as_one_too_many, UNCONNECTED | FAST, pass_in_the_hello, 2)

/* As under RLIMIT_NPROC 0, for the threads that have no stack. */
static void forbid_closing_threads(void)
{
    struct sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
                                   BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
                                   BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_THREAD, 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EAGAIN),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    install_unseen((struct sock_fprog){COUNT_OF(filter), filter}, SECCOMP_FILTER_FLAG_TSYNC);
}

BODY(pass_where_no_thread_can_start)
{
    open_busy_connection();
    AWAIT(find_point(point.name.sun_path + 1));
    forbid_closing_threads();
    pass_from_another_process((int)variant);
    open_connection((struct opening){0});
}
ROW(with_no_thread_to_close_it, UNCONNECTED | FAST, pass_where_no_thread_can_start, 0)
ROW(as_one_too_many_with_no_thread, UNCONNECTED | FAST, pass_where_no_thread_can_start, 2)

CASE(to_the_status_socket, ONE_ROLE | UNCONNECTED | FAST)
{
    char prefix[64];
    snprintf(prefix, sizeof prefix, "libsdp-status/%d/", getpid());
    open_busy_connection();
    AWAIT(find_point(prefix));
    pass_from_another_process(0);
    open_connection((struct opening){0});
}

/* As before Linux 6.16. */
static void let_every_socket_take_descriptors(void)
{
    struct sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_setsockopt, 0, 3),
                                   BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OPTION_PASS_RIGHTS, 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOPROTOOPT),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    install_unseen((struct sock_fprog){COUNT_OF(filter), filter}, 0);
}

/* To a peer: on its link, or in place of a ring of the doorbell. */
BODY(pass_to_a_peer)
{
    let_every_socket_take_descriptors();
    fd = open_busy_connection();
    struct mock_peer peer = meet(fd, raw_end);
    int memory = make_memory(MEMORY_SIZE, ALL_SEALS);
    struct lane *lanes = map_shared(memory, MEMORY_SIZE);
    EXPECT(claim(&peer, fd, make_proof(raw_end, peer.link), memory).type, MESSAGE_ACCEPT);
    /* So that the library's sleeper waits for the ring. */
    AWAIT(lanes[job.near_is_client].cursor & LANE_READY);
    lanes[job.near_is_client].cursor |= LANE_STARTED;
    lanes[!job.near_is_client].signals = 1;
    link_fd = variant ? peer.doorbell : peer.link;
    pass_from_another_process(0);
    struct pollfd entries[] = {{fd, POLLIN, 0}, {.fd = -1}}; /* a poll of one sleeps on no doorbell */
    AWAIT((poll(entries, 2, 1), events_now(peer.link, POLLRDHUP)));
    open_connection((struct opening){0});
}
ROW(on_the_link, UNCONNECTED | FAST, pass_to_a_peer, false)
ROW(by_the_doorbell, UNCONNECTED | FAST, pass_to_a_peer, true)

/* The socket lies unread in the one that the library gets as a doorbell, and closes last. */
CASE(inside_a_doorbell, UNCONNECTED | FAST)
{
    int ends[2];
    fd = open_busy_connection();
    struct mock_peer peer = meet(fd, raw_end);
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    link_fd = ends[0];
    pass_from_another_process(0);
    EXPECT(send_passing(peer.link, &(struct message){.type = MESSAGE_DOORBELL, .id = 2}, ends[1], -1), MESSAGE_SIZE);
    AWAIT(peer.board->sides[0].doorbells_held == 3);
    OK(close(ends[1]));
    OK(close(peer.link));
    EXPECT_TRUE(events_soon(ends[0], POLLRDHUP));
    open_connection((struct opening){0});
}

/* Any other kind of file goes to a thread of its own, which must close it. */
CASE(a_pipe_is_closed, UNCONNECTED | FAST)
{
    int ends[2];
    OK(pipe(ends));
    open_busy_connection();
    link_fd = dial(&point);
    greet(link_fd, (struct greeting){SHM_VERSION, RING_SIZE, ends[1], -1});
    OK(close(ends[1]));
    EXPECT(events_soon(ends[0], POLLIN), POLLHUP);
    open_connection((struct opening){0});
}
