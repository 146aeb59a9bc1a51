/* The top-level settings. One table (settings.c) feeds the parser, the environment, --help and the man page. */
#ifndef SDP_CONF_SETTINGS_H
#define SDP_CONF_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

enum transport { TRANSPORT_SHM, TRANSPORT_VERBS, TRANSPORT_KERNEL_SDP, TRANSPORT_SMC, TRANSPORT_COUNT };
enum manager { MANAGER_CMA, MANAGER_SCM, MANAGER_UCM, MANAGER_COUNT };
enum trust { TRUST_KEY, TRUST_HOSTS };

/* Values of one enum, in order of preference. */
struct preference {
    uint8_t count;
    uint8_t items[4];
};

struct settings {
    struct preference transports;
    struct preference cm;
    uint32_t move_after;       /* data calls before a connection moves */
    uint32_t move_deadline_ms; /* under `sdp`: the wait for a move before the reset */
    uint32_t zcopy_threshold;  /* bytes; 0 = never */
    uint32_t spin_us;          /* the longest spin before a sleep; 0 = never spin */
    uint32_t ring_size;        /* bytes in each direction; a power of two from 128 KiB to 4 MiB */
    enum trust trust;
    const char *key_file; /* NULL: look in the default places */
    bool deny_io_uring;
};

#endif
