/* One end of a TCP connection. A v4-mapped address is held as IPv4, so both ends spell a connection alike. */
#ifndef SDP_BASE_ADDRESS_H
#define SDP_BASE_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* "192.0.2.1:80" or "[2001:db8::1]:80" */
struct address_text {
    char text[INET6_ADDRSTRLEN + sizeof "[]:65535"];
};

/* False for other families. */
bool address_from(union address *address, const struct sockaddr *source, socklen_t size);
bool address_of_socket(union address *address, int fd);
bool address_of_peer(union address *address, int fd);

socklen_t address_size(const union address *address);
uint16_t address_port(const union address *address);
bool address_same_host(const union address *a, const union address *b);
bool address_is_loopback(const union address *address);
uint64_t address_hash_host(const union address *address, uint64_t seed); /* its high bits are the best mixed */
struct address_text address_text(const union address *address);

#endif
