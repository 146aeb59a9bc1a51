/* Programs that open family 27 or 28 themselves. */
#include <netinet/tcp.h>
#include <unistd.h>

#include "tests/families/families.h"

static int set_threshold(int fd, int value)
{
    return setsockopt(fd, SOL_TCP, SDP_ZCOPY_THRESH, &value, sizeof value);
}

static void stream(int family, int version, sa_family_t spelling)
{
    union address address = loopback(version), found = {0};
    socklen_t size = address_size(&address);
    int listener = socket(family, SOCK_STREAM, 0), client = socket(family, SOCK_STREAM, IPPROTO_TCP);
    address.any.sa_family = spelling;
    REQUIRE(!setsockopt(client, SOL_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    REQUIRE(!set_threshold(listener, 1 << 20));
    REQUIRE(!bind(listener, &address.any, size) && !listen(listener, 1));
    REQUIRE(!connect(client, &address.any, size));
    int server = accept(listener, NULL, NULL);
    REQUIRE(!getsockname(server, &found.any, &size) && found.any.sa_family == version);
    REQUIRE(option_of(client, SOL_TCP, TCP_NODELAY));
    REQUIRE(option_of(server, SOL_TCP, SDP_ZCOPY_THRESH) == 1 << 20);
    copy_stream(client, server);
}

static void ipv4(void)
{
    stream(AF_INET_SDP, AF_INET, AF_INET);
}

static void ipv6(void)
{
    stream(AF_INET6_SDP, AF_INET6, AF_INET6);
}

static void ipv4_spelt_27(void)
{
    stream(AF_INET_SDP, AF_INET, AF_INET_SDP);
}

static void ipv6_spelt_28(void)
{
    stream(AF_INET6_SDP, AF_INET6, AF_INET6_SDP);
}

static void ipv6_on_27(void)
{
    stream(AF_INET_SDP, AF_INET6, AF_INET6);
}

static void threshold(void)
{
    int fd = socket(AF_INET_SDP, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), page = getpagesize();
    const int good[] = {0, page, 1 << 20}, bad[] = {-1, 1, page - 1, (1 << 20) + 1};
    REQUIRE(option_of(fd, SOL_TCP, SDP_ZCOPY_THRESH) == -1);
    for (size_t i = 0; i < COUNT_OF(good); i++)
        REQUIRE(!set_threshold(fd, good[i]) && option_of(dup(fd), SOL_TCP, SDP_ZCOPY_THRESH) == good[i]);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        REQUIRE_ERROR(set_threshold(fd, bad[i]), EINVAL);
    REQUIRE_ERROR(setsockopt(fd, SOL_TCP, SDP_ZCOPY_THRESH, &page, 1), EINVAL);
    REQUIRE(option_of(fd, SOL_TCP, SDP_ZCOPY_THRESH) == 1 << 20);
    REQUIRE(option_of(socket(AF_INET_SDP, SOCK_STREAM, 0), SOL_TCP, SDP_ZCOPY_THRESH) == -1);
    REQUIRE_ERROR(set_threshold(socket(AF_INET, SOCK_STREAM, 0), page), ENOPROTOOPT);
}

static void ib_and_mpls(void)
{
    enum { RDMA_PORT_SPACE_IB = 0x13f, SIZE_OF_SOCKADDR_IB = 48 };
    for (int family = AF_INET_SDP; family <= AF_INET6_SDP; family++) {
        REQUIRE_ERROR(socket(family, SOCK_DGRAM, 0), EAFNOSUPPORT);
        REQUIRE_ERROR(socket(family, SOCK_RAW, 0), EAFNOSUPPORT);
        REQUIRE_ERROR(socket(family, SOCK_STREAM, RDMA_PORT_SPACE_IB), EAFNOSUPPORT);
    }
    union address address[2] = {loopback(AF_INET)};
    address->any.sa_family = AF_IB;
    REQUIRE_ERROR(bind(socket(AF_INET, SOCK_STREAM, 0), &address->any, sizeof address->v4), EAFNOSUPPORT);
    REQUIRE_ERROR(connect(socket(AF_INET, SOCK_STREAM, 0), &address->any, sizeof address->v4), EAFNOSUPPORT);
    REQUIRE_ERROR(bind(socket(AF_INET_SDP, SOCK_STREAM, 0), &address->any, SIZE_OF_SOCKADDR_IB), EAFNOSUPPORT);
}

const struct family_case asking_cases[] = {
    CASE(ipv4),       CASE(ipv6),      CASE(ipv4_spelt_27), CASE(ipv6_spelt_28),
    CASE(ipv6_on_27), CASE(threshold), CASE(ib_and_mpls),   {0},
};
