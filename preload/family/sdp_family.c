#include "preload/family/sdp_family.h"

#include <unistd.h>

#include "preload/family/kernel_family.h"
#include "preload/family/swap.h"
#include "sdp_core/base/control.h"

enum { HIGHEST_THRESHOLD = 1 << 20, SIZE_OF_SOCKADDR_IB = 48 };

/* ib_sdp took addresses of either version on either family, and qperf relies on it. */
static void change_version(struct connection *c, int family)
{
    union address local;
    control_lock();
    if (sys_option(c->stream.fd, SOL_SOCKET, SO_DOMAIN, family) != family && address_of_socket(&local, c->stream.fd) &&
        !address_port(&local) && !c->stream.dialling && !swap_obstacle(c)) {
        int fresh = (int)SYS(socket, family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (fresh >= 0) {
            swap_copy_options(&c->stream, fresh);
            swap_in(c, fresh);
            SYS(close, fresh);
        }
    }
    control_unlock();
}

void sdp_family_adapt(struct connection *c, const struct sockaddr **address, socklen_t *size, union address *room)
{
    if (LIKELY(!c || !c->sdp_options.is_sdp_family) || !*address || *size < sizeof room->v4)
        return;
    int family = sdp_family_plain((*address)->sa_family);
    bool is_infiniband = (*address)->sa_family == AF_INET_SDP && *size == SIZE_OF_SOCKADDR_IB;
    if ((family != AF_INET && family != AF_INET6) || is_infiniband)
        return;
    *size = (socklen_t)least(*size, sizeof *room);
    memcpy(room, *address, *size);
    room->any.sa_family = (sa_family_t)family;
    *address = &room->any;
    change_version(c, family);
}

void sdp_family_pass_threshold(const struct connection *c, int fd)
{
    if (c->sdp_options.zcopy_threshold >= 0)
        sys_set_option(fd, IPPROTO_TCP, SDP_ZCOPY_THRESH, c->sdp_options.zcopy_threshold);
}

long sdp_family_set_threshold(struct connection *c, const void *value, socklen_t size)
{
    int threshold;
    if (size < sizeof threshold)
        return -EINVAL;
    if (!value)
        return -EFAULT;
    memcpy(&threshold, value, sizeof threshold);
    if (threshold && (threshold < getpagesize() || threshold > HIGHEST_THRESHOLD))
        return -EINVAL;
    c->sdp_options.zcopy_threshold = threshold;
    if (kernel_family_has(c) && c->family.transport == TRANSPORT_KERNEL_SDP)
        sdp_family_pass_threshold(c, c->stream.fd);
    return 0;
}

long sdp_family_get_threshold(const struct connection *c, void *value, socklen_t *size)
{
    int threshold = c->sdp_options.zcopy_threshold;
    if (!value || !size)
        return -EFAULT;
    if (*size > INT32_MAX)
        return -EINVAL;
    *size = (socklen_t)least(*size, sizeof threshold);
    memcpy(value, &threshold, *size);
    return 0;
}
