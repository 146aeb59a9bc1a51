/* What the cases of the `families` program share. Each has both ends of its connections, on loopback. */
#ifndef SDP_TESTS_FAMILIES_H
#define SDP_TESTS_FAMILIES_H

#include <stdbool.h>

#include "packaging/sdp_inet.h"
#include "sdp_core/base/address.h"
#include "sdp_core/base/sys.h"

struct family_case {
    const char *name;
    void (*run)(void);
};

// clang-format off
#define CASE(function) {#function, function}
// clang-format on

/* Each ends with an empty row. */
extern const struct family_case asking_cases[], rewriting_cases[];

void require(bool holds, const char *file, int line, const char *text);
#define REQUIRE(condition) require(condition, __FILE__, __LINE__, #condition)
#define REQUIRE_ERROR(call, error) REQUIRE((call) == -1 && errno == (error))

/* With the port from the command line. */
union address loopback(int family);
#define AT(address) &(address).any, address_size(&(address))

int option_of(int fd, int level, int name);

/* Sends 8 MB and checks them. */
void copy_stream(int from, int to);

#endif
