#include "sdp_core/shm/proof.h"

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

#include "sdp_core/base/text_file.h"

enum { KERNEL_MINOR_BITS = 20 };

union diag_answer {
    struct nlmsghdr header;
    char bytes[1024];
};

/* One sock_diag question about one socket. The size of the answer's body, or a negative errno. */
static long ask_diag(const void *request, size_t size, union diag_answer *answer)
{
    struct nlmsghdr header = {NLMSG_LENGTH((unsigned)size), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)request, size}};
    long fd = SYS(socket, AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return fd;
    struct sockaddr_nl sender = {0};
    long count = SYS(writev, fd, parts, COUNT_OF(parts));
    if (count >= 0)
        count = SYS(recvfrom, fd, answer, sizeof *answer, MSG_DONTWAIT, &sender, &(socklen_t){sizeof sender});
    SYS(close, fd);
    if (count < 0)
        return count;
    bool found = count >= NLMSG_HDRLEN && !sender.nl_pid && answer->header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    return found ? count - NLMSG_HDRLEN : -ESRCH;
}

static void copy_host(uint32_t host[4], const union address *address)
{
    if (address->any.sa_family == AF_INET)
        host[0] = address->v4.sin_addr.s_addr;
    else
        memcpy(host, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
}

static long find_tcp_peer(const struct rendezvous *rendezvous, struct inet_diag_msg *peer)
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
    long size = ask_diag(&request, sizeof request, &answer);
    memcpy(peer, NLMSG_DATA(&answer.header), sizeof *peer);
    if (size < 0)
        return size;
    /* Lacking the connection, the kernel answers with a listener on that port. */
    return (size_t)size >= sizeof *peer && peer->id.idiag_dport == request.id.idiag_dport ? 0 : -ESRCH;
}

/* 0 if unknown. */
static uint32_t unix_peer_inode(ino_t own)
{
    struct unix_diag_req request = {.sdiag_family = AF_UNIX,
                                    .udiag_states = ~0U,
                                    .udiag_ino = (uint32_t)own,
                                    .udiag_show = UDIAG_SHOW_PEER,
                                    .udiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
    union diag_answer answer = {0};
    long left = ask_diag(&request, sizeof request, &answer) - (long)sizeof(struct unix_diag_msg);
    struct rtattr *attribute = (void *)((char *)NLMSG_DATA(&answer.header) + sizeof(struct unix_diag_msg));
    uint32_t inode = 0;
    for (; RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left))
        if (attribute->rta_type == UNIX_DIAG_PEER)
            memcpy(&inode, RTA_DATA(attribute), sizeof inode);
    return inode;
}

long proof_find_peer(const struct rendezvous *rendezvous)
{
    return find_tcp_peer(rendezvous, &(struct inet_diag_msg){0});
}

bool proof_peer_has_closed(const struct rendezvous *rendezvous)
{
    struct inet_diag_msg peer;
    long found = find_tcp_peer(rendezvous, &peer);
    return found == -ESRCH || (!found && !peer.idiag_inode);
}

bool proof_is_peers_user(const struct rendezvous *rendezvous, int link)
{
    struct inet_diag_msg peer;
    struct ucred user = {0};
    return !find_tcp_peer(rendezvous, &peer) && peer.idiag_inode &&
           !SYS(getsockopt, link, SOL_SOCKET, SO_PEERCRED, &user, &(socklen_t){sizeof user}) &&
           user.uid == peer.idiag_uid;
}

long proof_make(const struct rendezvous *rendezvous, int link)
{
    struct stat status = {0};
    SYS(fstat, link, &status);
    long proof = SYS(epoll_create1, EPOLL_CLOEXEC);
    if (proof < 0)
        return proof;
    long result =
        SYS(epoll_ctl, proof, EPOLL_CTL_ADD, *rendezvous->socket, (&(struct epoll_event){0, {.u64 = status.st_ino}}));
    if (result < 0)
        SYS(close, proof);
    return result < 0 ? result : proof;
}

static uint64_t hex_field(const char *line, const char *name)
{
    const char *field = strstr(line, name);
    return field ? strtoull(field + strlen(name), NULL, 16) : 0;
}

enum reason proof_check(const struct rendezvous *rendezvous, int link, int proof)
{
    char path[64], text[512];
    struct stat status = {0};
    struct inet_diag_msg peer;
    /* Only an epoll descriptor answers so. Another kind's fdinfo may hold text of its maker's choosing. */
    if (SYS(epoll_ctl, proof, EPOLL_CTL_DEL, link, NULL) != -ENOENT || find_tcp_peer(rendezvous, &peer))
        return REASON_UNPROVEN;
    snprintf(path, sizeof path, "/proc/thread-self/fdinfo/%d", proof);
    long count = text_file_read(path, text, sizeof text);
    if (count < 0)
        return reason_of_error(count);
    SYS(fstat, link, &status);
    uint32_t unix_peer = unix_peer_inode(status.st_ino);
    const char *entry = strstr(text, "\ntfd:");
    bool proven = entry && unix_peer && peer.idiag_inode && hex_field(entry, " data:") == unix_peer &&
                  hex_field(entry, " ino:") == peer.idiag_inode &&
                  hex_field(entry, " sdev:") == (major(status.st_dev) << KERNEL_MINOR_BITS | minor(status.st_dev));
    return proven ? REASON_NONE : REASON_UNPROVEN;
}
