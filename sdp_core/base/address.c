#include "sdp_core/base/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "sdp_core/base/sys.h"

static void unmap(union address *address)
{
    if (address->any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
        return;
    struct sockaddr_in v4 = {AF_INET, address->v6.sin6_port, {address->v6.sin6_addr.s6_addr32[3]}, {0}};
    memset(address, 0, sizeof *address);
    address->v4 = v4;
}

bool address_from(union address *address, const struct sockaddr *source, socklen_t size)
{
    memset(address, 0, sizeof *address);
    memcpy(address, source, least(size, sizeof *address));
    unmap(address);
    return address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6;
}

static bool ask_kernel(union address *address, long call, int fd)
{
    union address found = {0};
    socklen_t size = sizeof found;
    return !sys_call(call, fd, (long)&found, (long)&size, 0, 0, 0) && address_from(address, &found.any, size);
}

bool address_of_socket(union address *address, int fd)
{
    return ask_kernel(address, SYS_getsockname, fd);
}

bool address_of_peer(union address *address, int fd)
{
    return ask_kernel(address, SYS_getpeername, fd);
}

socklen_t address_size(const union address *address)
{
    return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

uint16_t address_port(const union address *address)
{
    return ntohs(address->v4.sin_port); /* it lies at the same place in both families */
}

bool address_same_host(const union address *a, const union address *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return false;
    return a->any.sa_family == AF_INET ? a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr
                                       : IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

bool address_is_loopback(const union address *address)
{
    return address->any.sa_family == AF_INET ? ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
                                             : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

uint64_t address_hash_host(const union address *address, uint64_t seed)
{
    bool v6 = address->any.sa_family == AF_INET6;
    const uint32_t *words = v6 ? address->v6.sin6_addr.s6_addr32 : &address->v4.sin_addr.s_addr;
    for (size_t i = 0; i < (v6 ? 4 : 1); i++)
        seed = (seed ^ seed >> 32 ^ (uint64_t)words[i] << 24) * UINT64_C(0x9e3779b97f4a7c15);
    return seed;
}

struct address_text address_text(const union address *address)
{
    struct address_text result;
    char host[INET6_ADDRSTRLEN] = "?";
    bool v6 = address->any.sa_family == AF_INET6;
    inet_ntop(v6 ? AF_INET6 : AF_INET, v6 ? (const void *)&address->v6.sin6_addr : &address->v4.sin_addr, host,
              sizeof host);
    snprintf(result.text, sizeof result.text, v6 ? "[%s]:%u" : "%s:%u", host, address_port(address));
    return result;
}
