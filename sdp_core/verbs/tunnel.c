/* Asks rtnetlink for the socket's route, and then about each device under that route. */
#include "sdp_core/verbs/tunnel.h"

#include <linux/ipv6.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "sdp_core/base/service.h"
#include "sdp_core/base/sys.h"

#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71
#endif

enum { MAX_DEVICES = 64, REPLY_SIZE = 16384, ECN_BITS = 3 };

struct request {
    struct nlmsghdr header;
    char body[256];
};

struct attributes {
    const char *start;
    size_t size;
};

struct survey {
    int netlink;
    bool is_ipv6;
    bool is_local;   /* the packets never leave this host */
    uint32_t mtu;    /* of the route or else of its device, before any IPsec; 0 while unknown */
    unsigned count;  /* of `devices` */
    uint32_t device; /* the one being examined */
    bool has_members;
    bool has_container_link;
    uint32_t devices[MAX_DEVICES]; /* all that the packets may pass, upper ones first */
};

typedef enum reason reply_reader(struct survey *survey, const struct nlmsghdr *reply);

static void append(struct request *request, const void *bytes, size_t size)
{
    memcpy((char *)request + request->header.nlmsg_len, bytes, size);
    request->header.nlmsg_len += (uint32_t)NLMSG_ALIGN(size);
}

static void add_attribute(struct request *request, unsigned short type, const void *value, size_t size)
{
    append(request, &(struct rtattr){(unsigned short)RTA_LENGTH(size), type}, sizeof(struct rtattr));
    append(request, value, size);
}

static void add_number(struct request *request, unsigned short type, uint32_t number)
{
    add_attribute(request, type, &number, sizeof number);
}

static struct attributes attributes_of(const struct nlmsghdr *reply, size_t head_size)
{
    size_t skipped = least(NLMSG_SPACE(head_size), reply->nlmsg_len);
    return (struct attributes){(const char *)reply + skipped, reply->nlmsg_len - skipped};
}

/* The value of an attribute, which may hold attributes in turn. It is empty if there is none. */
static struct attributes find(struct attributes list, unsigned short type)
{
    struct rtattr head;
    for (size_t at = 0; at + sizeof head <= list.size; at += RTA_ALIGN(head.rta_len)) {
        memcpy(&head, list.start + at, sizeof head);
        if (head.rta_len < sizeof head || at + head.rta_len > list.size)
            break;
        if ((head.rta_type & NLA_TYPE_MASK) == type)
            return (struct attributes){list.start + at + sizeof head, head.rta_len - sizeof head};
    }
    return (struct attributes){0};
}

/* 0 if the value is too short. */
static uint32_t number_at(struct attributes value, size_t index)
{
    uint32_t number = 0;
    if (value.size >= (index + 1) * sizeof number)
        memcpy(&number, value.start + index * sizeof number, sizeof number);
    return number;
}

static bool spells(struct attributes value, const char *text)
{
    return value.size == strlen(text) + 1 && memcmp(value.start, text, value.size) == 0;
}

/* The kernel answers within the call that asks, so nothing here waits. */
static enum reason ask(struct survey *survey, const struct request *request, reply_reader *read_reply)
{
    _Alignas(struct nlmsghdr) char replies[REPLY_SIZE] = {0};
    long size = SYS(write, survey->netlink, request, request->header.nlmsg_len);
    while (size >= 0) {
        struct sockaddr_nl sender = {0};
        size = SYS(recvfrom, survey->netlink, replies, sizeof replies, MSG_DONTWAIT | MSG_TRUNC, &sender,
                   &(socklen_t){sizeof sender});
        if (size > REPLY_SIZE || sender.nl_pid)
            return REASON_RESOURCES;
        for (long at = 0; at < size;) {
            const struct nlmsghdr *reply = (const void *)(replies + at);
            /* There is no route at the moment, or a device has gone or changed under the question. */
            if (reply->nlmsg_type == NLMSG_ERROR || reply->nlmsg_flags & NLM_F_DUMP_INTR)
                return REASON_LINK;
            if (reply->nlmsg_type == NLMSG_DONE)
                return REASON_NONE;
            enum reason verdict = read_reply(survey, reply);
            if (verdict || !(reply->nlmsg_flags & NLM_F_MULTI))
                return verdict;
            at += NLMSG_ALIGN(reply->nlmsg_len);
        }
    }
    return reason_of_error(size);
}

static enum reason add_device(struct survey *survey, uint32_t index)
{
    for (unsigned i = 0; i < survey->count; i++)
        if (survey->devices[i] == index)
            return REASON_NONE;
    if (!index || survey->count == MAX_DEVICES)
        return REASON_TUNNEL;
    survey->devices[survey->count++] = index;
    return REASON_NONE;
}

/* Reads the route that the packets take now. */
static enum reason read_route(struct survey *survey, const struct nlmsghdr *reply)
{
    const struct rtmsg *route = NLMSG_DATA(reply);
    struct attributes list = attributes_of(reply, sizeof *route);
    survey->is_local = route->rtm_type == RTN_LOCAL;
    survey->mtu = number_at(find(find(list, RTA_METRICS), RTAX_MTU), 0);
    return add_device(survey, number_at(find(list, RTA_OIF), 0));
}

/* Reads the table's entry behind that route. TCP may change among its next hops, so each of them counts. */
static enum reason read_table_entry(struct survey *survey, const struct nlmsghdr *reply)
{
    struct attributes list = attributes_of(reply, sizeof(struct rtmsg)), hops = find(list, RTA_MULTIPATH);
    struct rtnexthop hop;
    if (find(list, RTA_ENCAP_TYPE).size)
        return REASON_TUNNEL;
    for (size_t at = 0; at + sizeof hop <= hops.size; at += most((hop.rtnh_len + 3U) & ~3U, sizeof hop)) {
        memcpy(&hop, hops.start + at, sizeof hop);
        struct attributes own = {hops.start + at + sizeof hop, most(hop.rtnh_len, sizeof hop) - sizeof hop};
        if (find(own, RTA_ENCAP_TYPE).size || add_device(survey, (uint32_t)hop.rtnh_ifindex))
            return REASON_TUNNEL;
    }
    return REASON_NONE;
}

/* 0 if the socket is bound to none. */
static uint32_t bound_device(int fd)
{
    struct ifreq device = {0};
    SYS(getsockopt, fd, SOL_SOCKET, SO_BINDTODEVICE, device.ifr_name, &(socklen_t){IFNAMSIZ});
    return *device.ifr_name && SYS(ioctl, fd, SIOCGIFINDEX, &device) == 0 ? (uint32_t)device.ifr_ifindex : 0;
}

/* The question carries everything of the socket that a routing rule can select by. */
static enum reason follow_route(struct survey *survey, int fd, const union address *local, const union address *peer)
{
    bool v6 = survey->is_ipv6;
    size_t size = v6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
    int traffic_class = v6 ? sys_option(fd, SOL_IPV6, IPV6_TCLASS, 0) : sys_option(fd, SOL_IP, IP_TOS, 0);
    struct rtmsg route = {.rtm_family = (unsigned char)peer->any.sa_family,
                          .rtm_dst_len = (unsigned char)(8 * size),
                          .rtm_src_len = (unsigned char)(8 * size),
                          .rtm_tos = (unsigned char)(traffic_class & ~ECN_BITS)};
    struct request request = {.header = {NLMSG_HDRLEN, RTM_GETROUTE, NLM_F_REQUEST, 0, 0}};
    struct stat owner = {0};
    long error = SYS(fstat, fd, &owner);
    if (error)
        return reason_of_error(error);

    append(&request, &route, sizeof route);
    add_attribute(&request, RTA_DST, v6 ? (const void *)&peer->v6.sin6_addr : &peer->v4.sin_addr, size);
    add_attribute(&request, RTA_SRC, v6 ? (const void *)&local->v6.sin6_addr : &local->v4.sin_addr, size);
    add_attribute(&request, RTA_IP_PROTO, &(uint8_t){IPPROTO_TCP}, sizeof(uint8_t));
    add_attribute(&request, RTA_DPORT, &peer->v4.sin_port, sizeof(in_port_t));
    add_attribute(&request, RTA_SPORT, &local->v4.sin_port, sizeof(in_port_t));
    add_number(&request, RTA_OIF, bound_device(fd));
    add_number(&request, RTA_MARK, (uint32_t)sys_option(fd, SOL_SOCKET, SO_MARK, 0));
    add_number(&request, RTA_UID, owner.st_uid);
    enum reason verdict = ask(survey, &request, read_route);
    if (verdict)
        return verdict;

    route.rtm_flags = RTM_F_FIB_MATCH;
    memcpy(request.body, &route, sizeof route);
    verdict = ask(survey, &request, read_table_entry);
    /* A socket that is bound to a device can send on it without any entry. */
    return verdict == REASON_LINK ? REASON_NONE : verdict;
}

static uint32_t device_mtu(const struct survey *survey, struct attributes list)
{
    struct attributes ipv6_settings = find(find(find(list, IFLA_AF_SPEC), AF_INET6), IFLA_INET6_CONF);
    return survey->is_ipv6 ? number_at(ipv6_settings, DEVCONF_MTU6) : number_at(find(list, IFLA_MTU), 0);
}

/* tap, vxlan, geneve, gretap and veth have Ethernet's type too. Unlike hardware, they also have a kind. */
static enum reason read_device(struct survey *survey, const struct nlmsghdr *reply)
{
    const struct ifinfomsg *device = NLMSG_DATA(reply);
    struct attributes list = attributes_of(reply, sizeof *device);
    struct attributes kind = find(find(list, IFLA_LINKINFO), IFLA_INFO_KIND);
    survey->mtu = survey->mtu ?: device_mtu(survey, list);
    survey->has_members = spells(kind, "bond") || spells(kind, "team") || spells(kind, "bridge");
    survey->has_container_link |= spells(kind, "veth") || spells(kind, "netkit") || spells(kind, "macvlan") ||
                                  spells(kind, "ipvlan") || spells(kind, "openvswitch");
    if (device->ifi_type != ARPHRD_ETHER && device->ifi_type != ARPHRD_INFINIBAND)
        return REASON_TUNNEL;
    if (spells(kind, "vlan") && !find(list, IFLA_LINK_NETNSID).size)
        return add_device(survey, number_at(find(list, IFLA_LINK), 0));
    return !kind.size || spells(kind, "ipoib") || survey->has_members ? REASON_NONE : REASON_TUNNEL;
}

static enum reason read_member(struct survey *survey, const struct nlmsghdr *reply)
{
    const struct ifinfomsg *device = NLMSG_DATA(reply);
    bool is_member = number_at(find(attributes_of(reply, sizeof *device), IFLA_MASTER), 0) == survey->device;
    return is_member ? add_device(survey, (uint32_t)device->ifi_index) : REASON_NONE;
}

static enum reason examine_device(struct survey *survey, uint32_t index)
{
    struct request device = {.header = {NLMSG_HDRLEN, RTM_GETLINK, NLM_F_REQUEST, 0, 0}};
    survey->device = index;
    append(&device, &(struct ifinfomsg){.ifi_index = (int)index}, sizeof(struct ifinfomsg));
    enum reason verdict = ask(survey, &device, read_device);
    if (verdict || !survey->has_members)
        return verdict;

    struct request members = {.header = {NLMSG_HDRLEN, RTM_GETLINK, NLM_F_REQUEST | NLM_F_DUMP, 0, 0}};
    append(&members, &(struct ifinfomsg){0}, sizeof(struct ifinfomsg));
    add_number(&members, IFLA_MASTER, index);
    return ask(survey, &members, read_member);
}

/* Only a privileged process may read IPsec's policies. But a socket's MTU leaves room for ESP's or AH's headers, and
 * the MTU that rtnetlink reports for its route does not. */
static bool is_under_ipsec(int fd, uint32_t route_mtu)
{
    struct tcp_info info = {0};
    SYS(getsockopt, fd, SOL_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    /* IP_MTU is fresher, and serves IPv6 too, but fails between a change of options and the next packet. */
    return (size_t)sys_option(fd, SOL_IP, IP_MTU, (int)info.tcpi_pmtu) < least(route_mtu, UINT16_MAX);
}

/* 0 before Linux 5.14. */
static uint64_t namespace_of(int fd)
{
    uint64_t cookie = 0;
    SYS(getsockopt, fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

static enum reason examine(struct survey *survey, int fd, const union address *local, const union address *peer)
{
    /* The routes of another network namespace cannot be seen from this one. */
    if (namespace_of(fd) != namespace_of(survey->netlink))
        return REASON_TUNNEL;
    enum reason verdict = follow_route(survey, fd, local, peer);
    if (survey->is_local)
        return REASON_NONE;
    for (unsigned i = 0; !verdict && i < survey->count; i++)
        verdict = examine_device(survey, survey->devices[i]);
    return !verdict && is_under_ipsec(fd, survey->mtu) ? REASON_TUNNEL : verdict;
}

enum reason tunnel_obstacle(const struct rendezvous *rendezvous)
{
    if (rendezvous->tunnel == TUNNEL_BYPASS)
        return REASON_NONE;
    service_may_open(true);
    /* /proc/net/route would be no substitute: it lacks policy routing, which is how VPNs claim traffic. */
    long netlink = SYS(socket, AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (netlink < 0)
        return reason_of_error(netlink);
    struct survey survey = {.netlink = (int)netlink, .is_ipv6 = rendezvous->peer.any.sa_family == AF_INET6};
    enum reason verdict = examine(&survey, *rendezvous->socket, &rendezvous->local, &rendezvous->peer);
    SYS(close, netlink);
    return verdict;
}

bool tunnel_is_container_link(const struct rendezvous *rendezvous)
{
    service_may_open(true);
    long netlink = SYS(socket, AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (netlink < 0)
        return false;
    struct survey survey = {.netlink = (int)netlink, .is_ipv6 = rendezvous->peer.any.sa_family == AF_INET6};
    follow_route(&survey, *rendezvous->socket, &rendezvous->local, &rendezvous->peer);
    for (unsigned i = 0; !survey.has_container_link && i < survey.count; i++)
        examine_device(&survey, survey.devices[i]);
    SYS(close, netlink);
    return survey.has_container_link;
}
