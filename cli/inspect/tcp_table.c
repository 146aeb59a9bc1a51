#include "cli/inspect/tcp_table.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/proc.h"
#include "sdp_core/base/sys.h"

enum { TIME_WAIT = 6, CLOSE_WAIT = 8 };

static struct tcp_row *rows;
static size_t count;
static uint64_t namespace; /* of the rows; 0 if there are none */

static union address endpoint(uint8_t family, const uint32_t *host, uint16_t port)
{
    union address raw = {.v6 = {.sin6_family = AF_INET6, .sin6_port = port}}, address = {0};

    memcpy(&raw.v6.sin6_addr, host, sizeof raw.v6.sin6_addr);
    if (family == AF_INET)
        raw.v4 = (struct sockaddr_in){AF_INET, port, {*host}, {0}};
    address_from(&address, &raw.any, sizeof raw);
    return address;
}

static void add_row(struct nlmsghdr *header)
{
    struct inet_diag_msg *socket = NLMSG_DATA(header);
    unsigned left = header->nlmsg_len - (unsigned)NLMSG_LENGTH(sizeof *socket);
    struct tcp_info info = {0};

    for (struct rtattr *item = (void *)(socket + 1); RTA_OK(item, left); item = RTA_NEXT(item, left))
        if (item->rta_type == INET_DIAG_INFO)
            memcpy(&info, RTA_DATA(item), least(RTA_PAYLOAD(item), sizeof info));
    uint64_t unread = most(socket->idiag_rqueue, socket->idiag_state == CLOSE_WAIT); /* a FIN counts 1 */
    rows = grow_array(rows, count, sizeof *rows);
    rows[count++] = (struct tcp_row){socket->idiag_inode,
                                     endpoint(socket->idiag_family, socket->id.idiag_src, socket->id.idiag_sport),
                                     endpoint(socket->idiag_family, socket->id.idiag_dst, socket->id.idiag_dport),
                                     info.tcpi_bytes_acked + socket->idiag_wqueue,
                                     info.tcpi_bytes_received - least(unread, info.tcpi_bytes_received)};
}

static void add_family(int fd, uint8_t family)
{
    static _Alignas(struct nlmsghdr) char answer[32 << 10];
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0},
                 {.sdiag_family = family,
                  .sdiag_protocol = IPPROTO_TCP,
                  .idiag_ext = 1 << (INET_DIAG_INFO - 1),
                  .idiag_states = ~(1U << TIME_WAIT)}};

    if (send(fd, &request, sizeof request, 0) < 0)
        return;
    for (ssize_t left; (left = recv(fd, answer, sizeof answer, 0)) > 0;) {
        for (struct nlmsghdr *header = (void *)answer; NLMSG_OK(header, left); header = NLMSG_NEXT(header, left)) {
            if (header->nlmsg_type != SOCK_DIAG_BY_FAMILY)
                return;
            add_row(header);
        }
    }
}

static int by_inode(const void *one, const void *other)
{
    return memcmp(one, other, sizeof(uint64_t));
}

const struct tcp_row *tcp_table_find(pid_t pid, uint64_t inode)
{
    uint64_t wanted = proc_namespace(pid, "net");

    if (wanted && wanted != namespace) {
        int fd = proc_socket_beside(pid, AF_NETLINK, SOCK_DGRAM, NETLINK_SOCK_DIAG);
        tcp_table_forget();
        namespace = wanted;
        if (fd < 0)
            return NULL;
        add_family(fd, AF_INET);
        add_family(fd, AF_INET6);
        close(fd);
        if (count)
            qsort(rows, count, sizeof *rows, by_inode);
    }
    return count ? bsearch(&inode, rows, count, sizeof *rows, by_inode) : NULL;
}

bool tcp_table_has_listener(uint16_t port)
{
    for (size_t i = 0; i < count; i++)
        if (!address_port(&rows[i].peer) && address_port(&rows[i].local) == port)
            return true;
    return false;
}

void tcp_table_forget(void)
{
    free(rows);
    rows = NULL;
    count = namespace = 0;
}
