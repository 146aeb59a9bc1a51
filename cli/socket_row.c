#include "cli/socket_row.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static union address parse_endpoint(const char *digits, uint16_t port)
{
    uint32_t words[4] = {0};
    union address address = {0};

    if (sscanf(digits, "%8x%8x%8x%8x", &words[0], &words[1], &words[2], &words[3]) == 1) {
        address.v4 = (struct sockaddr_in){AF_INET, htons(port), {words[0]}, {0}};
    } else {
        address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        memcpy(&address.v6.sin6_addr, words, sizeof words);
    }
    return address;
}

bool socket_row_parse(const char *line, struct socket_row *row)
{
    char local[33], peer[33];
    uint16_t local_port, peer_port;

    if (sscanf(line, "%*s %32[0-9A-F]:%hx %32[0-9A-F]:%hx %x %x:%x %*s %*s %u %*s %" SCNu64, local, &local_port, peer,
               &peer_port, &row->state, &row->unacknowledged, &row->unread, &row->user, &row->inode) != 9)
        return false;
    row->local = parse_endpoint(local, local_port);
    row->peer = parse_endpoint(peer, peer_port);
    return true;
}
