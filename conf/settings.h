/* The top-level settings. One table (settings.c) feeds the parser, the environment, --help and the man page. */
#ifndef SDP_CONF_SETTINGS_H
#define SDP_CONF_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

enum transport { TRANSPORT_SHM, TRANSPORT_VERBS, TRANSPORT_KERNEL_SDP, TRANSPORT_SMC, TRANSPORT_COUNT };
enum manager { MANAGER_CMA, MANAGER_SCM, MANAGER_UCM, MANAGER_COUNT };
enum trust { TRUST_KEY, TRUST_HOSTS };
enum tunnel { TUNNEL_STAY, TUNNEL_BYPASS };
enum scope { SCOPE_ALL, SCOPE_LAUNCH, SCOPE_MPI };

static inline bool transport_is_kernel_family(enum transport transport)
{
    return transport == TRANSPORT_KERNEL_SDP || transport == TRANSPORT_SMC;
}

/* It exists while the ib_sdp module is loaded. */
#define KERNEL_SDP_FILE "/proc/net/sdp"

enum { LONGEST_FOLDER = 200 };

/* A number that was left to the library. */
#define SETTING_AUTO UINT32_MAX
#define LARGE_SIZE_AUTO UINT64_MAX

/* Values of one enum, in order of preference. */
struct preference {
    uint8_t count;
    uint8_t items[4];
};

/* One entry of the `devices` list. Any member may be SETTING_AUTO. */
struct device_tuning {
    uint32_t vendor;
    uint32_t part;
    uint32_t mtu; /* bytes */
    uint32_t inline_size;
    uint32_t queue_depth;
};

struct settings {
    struct preference transports;
    struct preference cm;
    uint32_t move_after;       /* data calls before a connection moves */
    uint32_t move_deadline_ms; /* under `sdp`: the wait for a move before the reset */
    uint32_t zcopy_threshold;  /* bytes, or SETTING_AUTO; 0 = never */
    uint32_t spin_us;          /* the longest spin before a sleep; 0 = never spin; may be SETTING_AUTO */
    uint32_t ring_size;        /* bytes in each direction; a power of two from 128 KiB to 4 MiB */
    uint64_t memory_limit;     /* bytes in all the rings of a process, or LARGE_SIZE_AUTO */
    enum trust trust;
    enum tunnel tunnel;
    const char *key_file;   /* NULL: look in the default places */
    const char *shm_folder; /* NULL: shm stays within one network namespace */
    bool deny_io_uring;
    enum scope scope;
    uint32_t log_level;
    const char *log_destination;
    const char *rdma_ports;                                          /* "mlx5_0,mlx5_1:2"; NULL: all */
    uint32_t gid_index, partition_key, service_level, traffic_class; /* each may be SETTING_AUTO */
    uint32_t cm_timeout_ms, cm_retries;
    uint32_t ack_timeout, ack_retries;
    bool write_with_immediate;
    const struct device_tuning *devices;
    unsigned device_count;
};

/* The first entry of `devices` that fits an adapter; every member is SETTING_AUTO if none does. */
struct device_tuning settings_tuning(const struct settings *settings, uint32_t vendor, uint32_t part);

/* Indexed by the enums above, and ended by NULL. */
extern const char *const transport_names[];
extern const char *const manager_names[];
extern const char *const trust_names[];
extern const char *const tunnel_names[];

#endif
