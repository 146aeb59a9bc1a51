#include "sdp_core/shm/proof.h"

#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/text_file.h"

enum { KERNEL_MINOR_BITS = 20 };

union diag_answer {
    struct nlmsghdr header;
    char bytes[1024];
};

static int standing_socket = -1;

/* /proc's file about the descriptor `number`. That is `slot`, unless the program has claimed it since. */
static struct {
    int file, slot, number;
} fdinfo = {-1, -1, -1};

static long open_diag(void)
{
    return SYS(socket, AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
}

void proof_prepare(void)
{
    if (standing_socket < 0)
        own_fd_adopt(&standing_socket, open_diag());
}

void proof_retire(void)
{
    own_fd_close(&standing_socket);
}

void proof_forked(void)
{
    standing_socket = fdinfo.file = fdinfo.slot = -1;
}

void proof_keep_fdinfo(void)
{
    char path[64];
    if (fdinfo.file >= 0 || !own_fd_adopt(&fdinfo.slot, SYS(epoll_create1, EPOLL_CLOEXEC)))
        return;
    fdinfo.number = fdinfo.slot;
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fdinfo.number);
    if (!own_fd_adopt(&fdinfo.file, SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC)))
        own_fd_close(&fdinfo.slot);
}

/* One sock_diag question about one socket, on `standing` or with -1 on a new one. The size of the answer's body, or a
 * negative errno. */
static long ask_diag(int standing, const void *request, size_t size, union diag_answer *answer)
{
    static atomic_uint questions;
    struct nlmsghdr header = {NLMSG_LENGTH((unsigned)size), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, ++questions, 0};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)request, size}};
    long fd = standing >= 0 ? standing : open_diag();
    if (fd < 0)
        return fd;
    struct sockaddr_nl sender = {0};
    long count = SYS(writev, fd, parts, COUNT_OF(parts));
    while (count >= 0) {
        count = SYS(recvfrom, fd, answer, sizeof *answer, MSG_DONTWAIT, &sender, &(socklen_t){sizeof sender});
        if (count >= NLMSG_HDRLEN && !sender.nl_pid && answer->header.nlmsg_seq == header.nlmsg_seq)
            break;
    }
    if (standing < 0)
        SYS(close, fd);
    if (count < 0)
        return count;
    return answer->header.nlmsg_type == SOCK_DIAG_BY_FAMILY ? count - NLMSG_HDRLEN : -ESRCH;
}

static void copy_host(uint32_t host[4], const union address *address)
{
    if (address->any.sa_family == AF_INET)
        host[0] = address->v4.sin_addr.s_addr;
    else
        memcpy(host, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
}

static long find_tcp_peer(int standing, const struct rendezvous *rendezvous, struct tcp_peer *peer)
{
    struct inet_diag_req_v2 request = {
        .sdiag_family = (uint8_t)rendezvous->peer.any.sa_family,
        .sdiag_protocol = IPPROTO_TCP,
        .idiag_states = ~0U,
        .id = {.idiag_sport = rendezvous->peer.v4.sin_port,
               .idiag_dport = rendezvous->local.v4.sin_port,
               .idiag_if = rendezvous->peer.any.sa_family == AF_INET6 ? rendezvous->peer.v6.sin6_scope_id : 0,
               .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    copy_host(request.id.idiag_src, &rendezvous->peer);
    copy_host(request.id.idiag_dst, &rendezvous->local);
    union diag_answer answer = {0};
    long size = ask_diag(standing, &request, sizeof request, &answer);
    struct inet_diag_msg found;
    memcpy(&found, NLMSG_DATA(&answer.header), sizeof found);
    if (size < 0)
        return size;
    /* Lacking the connection, the kernel answers with a listener on that port. */
    if ((size_t)size < sizeof found || found.id.idiag_dport != request.id.idiag_dport)
        return -ESRCH;
    *peer = (struct tcp_peer){.inode = found.idiag_inode, .user = found.idiag_uid};
    return 0;
}

long proof_find_peer(const struct rendezvous *rendezvous, struct tcp_peer *peer)
{
    return find_tcp_peer(standing_socket, rendezvous, peer);
}

void proof_find_link_peer(struct link_ends *ends)
{
    struct unix_diag_req request = {.sdiag_family = AF_UNIX,
                                    .udiag_states = ~0U,
                                    .udiag_ino = ends->inode,
                                    .udiag_show = UDIAG_SHOW_PEER,
                                    .udiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
    union diag_answer answer = {0};
    long left = ask_diag(standing_socket, &request, sizeof request, &answer) - (long)sizeof(struct unix_diag_msg);
    struct rtattr *attribute = (void *)((char *)NLMSG_DATA(&answer.header) + sizeof(struct unix_diag_msg));
    for (; RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left))
        if (attribute->rta_type == UNIX_DIAG_PEER)
            memcpy(&ends->peer_inode, RTA_DATA(attribute), sizeof ends->peer_inode);
}

bool proof_peer_has_closed(const struct rendezvous *rendezvous)
{
    struct tcp_peer peer = {0};
    long found = find_tcp_peer(-1, rendezvous, &peer);
    return found == -ESRCH || (!found && !peer.inode);
}

struct link_ends proof_identify(int link)
{
    struct stat status = {0};
    struct ucred peer = {.uid = (uid_t)-1};
    SYS(fstat, link, &status);
    SYS(getsockopt, link, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return (struct link_ends){.device = major(status.st_dev) << KERNEL_MINOR_BITS | minor(status.st_dev),
                              .inode = (uint32_t)status.st_ino,
                              .peer_process = peer.pid,
                              .peer_user = peer.uid};
}

bool proof_link_fits(const struct rendezvous *rendezvous, const struct tcp_peer *peer, const struct link_ends *ends)
{
    if (!peer->is_elsewhere || !ends->is_elsewhere)
        return peer->is_elsewhere == ends->is_elsewhere;
    return ends->trust == rendezvous->trust && address_same_host(&ends->local, &rendezvous->local) &&
           address_same_host(&ends->peer, &rendezvous->peer);
}

bool proof_socket_is_current(const struct rendezvous *rendezvous)
{
    struct tcp_peer own = {0};
    struct stat status = {0};
    struct rendezvous reverse = {.local = rendezvous->peer, .peer = rendezvous->local};
    return !proof_find_peer(&reverse, &own) && !SYS(fstat, *rendezvous->socket, &status) &&
           own.inode == (uint32_t)status.st_ino;
}

bool proof_is_peers_user(const struct rendezvous *rendezvous, struct tcp_peer *peer, const struct link_ends *ends)
{
    if (!proof_link_fits(rendezvous, peer, ends))
        return false;
    if (peer->is_elsewhere)
        return proof_socket_is_current(rendezvous);
    if (!peer->inode || peer->user != ends->peer_user) /* root may have given it away */
        proof_find_peer(rendezvous, peer);
    return peer->inode && peer->user == ends->peer_user;
}

long proof_make(int socket, const struct link_ends *ends, int *proof)
{
    *proof = -1;
    if (ends->is_elsewhere)
        return 0;
    long fd = SYS(epoll_create1, EPOLL_CLOEXEC);
    if (fd < 0)
        return fd;
    *proof = (int)fd;
    return SYS(epoll_ctl, fd, EPOLL_CTL_ADD, socket, (&(struct epoll_event){0, {.u64 = ends->inode}}));
}

static uint64_t hex_field(const char *line, const char *name)
{
    const char *field = strstr(line, name);
    return field ? strtoull(field + strlen(name), NULL, 16) : 0;
}

/* As text_file_read. */
static long read_fdinfo(int fd, char *text, size_t size)
{
    if (fdinfo.file < 0 || fdinfo.slot != fdinfo.number) {
        char path[64];
        snprintf(path, sizeof path, "/proc/thread-self/fdinfo/%d", fd);
        return text_file_read(path, text, size);
    }
    long count = SYS(dup3, fd, fdinfo.slot, O_CLOEXEC);
    if (count >= 0 && (count = SYS(pread64, fdinfo.file, text, size - 1, 0)) >= 0)
        text[count] = 0;
    return count;
}

enum reason proof_check(const struct tcp_peer *peer, const struct link_ends *ends, int proof)
{
    char text[512];
    if (ends->is_elsewhere)
        return REASON_NONE;
    if (proof < 0)
        return REASON_UNPROVEN;
    long count = read_fdinfo(proof, text, sizeof text);
    if (count < 0)
        return reason_of_error(count);
    const char *entry = strstr(text, "\ntfd:");
    bool proven = entry && ends->peer_inode && peer->inode && hex_field(entry, " data:") == ends->peer_inode &&
                  hex_field(entry, " ino:") == peer->inode && hex_field(entry, " sdev:") == ends->device;
    return proven ? REASON_NONE : REASON_UNPROVEN;
}
