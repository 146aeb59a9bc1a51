#include "conf/settings.h"

#include "conf/ruleset.h"

const char *const transport_names[] = {"shm", "verbs", "kernel-sdp", "smc", NULL};
const char *const manager_names[] = {"cma", "scm", "ucm", NULL};
const char *const trust_names[] = {"key", "hosts", NULL};
const char *const tunnel_names[] = {"stay", "bypass", NULL};
static const char *const scope_names[] = {"all", "launch", "mpi", NULL};

#define SETTING(member) FIELD(struct settings, member)

/* To add a setting, add a member to struct settings and a row here.
 * docs/performance.md gives the sweep and the reason behind each tuned default. */
const struct field setting_fields[] = {
    {SETTING(transports), parse_preference, "shm,verbs", "Paths, in order of preference.", .words = transport_names},
    {SETTING(cm), parse_preference, "cma,scm", "RDMA connection managers, in order of preference.",
     .words = manager_names},
    {SETTING(move_after), parse_number, "32",
     "Data calls before a connection moves; 0 is at once. Bulk moves sooner. Unless it is set, it adapts to each "
     "destination.",
     .max = INT32_MAX},
    {SETTING(move_deadline_ms), parse_number, "5000", "Under sdp, the wait for a move before the connection is reset.",
     .min = 1, .max = 3600000},
    {SETTING(zcopy_threshold), parse_size_or_auto, "auto",
     "The smallest send, in bytes, that is not copied; 0 is never. auto times both ways, and keeps the faster.",
     .max = 1 << 30},
    {SETTING(spin_us), parse_number_or_auto, "auto",
     "The longest spin before a sleep, which buys latency with CPU; 0 is never. auto spins only where that is about as "
     "cheap as sleeping.",
     .max = 1000000},
    {SETTING(ring_size), parse_power_of_two, "262144", "Bytes of buffer in each direction; a power of two.",
     .min = 128 << 10, .max = 4 << 20},
    {SETTING(memory_limit), parse_large_size_or_auto, "auto",
     .help = "The most that all rings of a process may hold, as 512M or 4G. auto is a quarter of the cgroup's limit or "
             "of the RAM. A job's ranks on a host share it."},
    {SETTING(trust), parse_word, "key",
     "Between hosts or containers: ask for the shared key, or trust any user at the peer's address.",
     .words = trust_names},
    {SETTING(key_file), parse_string,
     .help = "The key. Unset: /etc/libsdp.key if readable, else ~/.config/libsdp/key."},
    {SETTING(shm_folder), parse_folder,
     .help = "A folder that containers of one host share, with the key, to move to shm. Unset: shm needs one network "
             "namespace."},
    {SETTING(tunnel), parse_word, "stay",
     "Where TCP's route leaves by a tunnel or under IPsec: stay on TCP, or bypass it by unencrypted RDMA.",
     .words = tunnel_names},
    {SETTING(rdma_ports), parse_string,
     .help = "The RDMA devices to use, as \"mlx5_0,mlx5_1:2\"; a colon picks one port. Unset: all that are active."},
    {SETTING(gid_index), parse_number_or_auto, "auto", "The port's GID to use. auto prefers RoCE v2 over IPv4.",
     .max = 255},
    {SETTING(partition_key), parse_number_or_auto, "auto", "The InfiniBand partition. auto prefers full membership.",
     .min = 1, .max = 0xffff},
    {SETTING(service_level), parse_number_or_auto, "auto", "The service level. auto is the route's own, or 0.",
     .max = 15},
    {SETTING(traffic_class), parse_number_or_auto, "auto", "The traffic class: on RoCE v2, IP's DSCP and ECN byte.",
     .max = 255},
    {SETTING(cm_timeout_ms), parse_number, "1000", "The wait for each answer in a connection manager's handshake.",
     .min = 10, .max = 60000},
    {SETTING(cm_retries), parse_number, "15", "How often ucm repeats a datagram within cm_timeout_ms.", .max = 100},
    {SETTING(ack_timeout), parse_number, "15",
     "The adapter waits 4.096 microseconds times 2 to this power for an acknowledgement.", .min = 1, .max = 31},
    {SETTING(ack_retries), parse_number, "5", "How often the adapter then sends again before the link counts as dead.",
     .max = 6},
    {SETTING(write_with_immediate), parse_boolean, "true",
     .help = "false has peers send to this process as on iWARP: an RDMA write, then a small send."},
    {SETTING(deny_io_uring), parse_boolean, "false",
     .help = "Fail io_uring_setup with ENOSYS, so that a program that can do without a ring may move."},
    {SETTING(scope), parse_word, "all", "In an MPI job, whose traffic may move: the launcher's, the ranks', or both.",
     .words = scope_names},
    {SETTING(log_level), parse_number, "9",
     "Log from this level up: 9 errors, 8 warnings, 7 connections, 4 the rule that matched, 3 each rule tried, "
     "1 debugging. 10 is silent.",
     .max = 10},
    {SETTING(log_destination), parse_destination, "stderr", .help = "stderr, syslog, or the path of a file."},
    {0},
};

_Static_assert(COUNT_OF(setting_fields) <= RULESET_MAX_SETTINGS, "ruleset.given has a bit for each");

#define TUNING(member) FIELD(struct device_tuning, member)

const struct field device_fields[] = {
    {TUNING(vendor), parse_number, NULL, "The adapter's vendor_id, as ibv_devinfo shows it.", .max = 0xffffff},
    {TUNING(part), parse_number, NULL, "Its vendor_part_id.", .max = 0xffffff},
    {TUNING(mtu), parse_power_of_two, NULL, "The largest path MTU to use, in bytes.", .min = 256, .max = 4096},
    {TUNING(inline_size), parse_size, NULL, "The largest message to send inline, in bytes.", .max = 1024},
    {TUNING(queue_depth), parse_number, NULL, "Work requests in a send queue.", .min = 16, .max = 16384},
    {0},
};

const struct device_tuning device_untuned = {SETTING_AUTO, SETTING_AUTO, SETTING_AUTO, SETTING_AUTO, SETTING_AUTO};

struct device_tuning settings_tuning(const struct settings *settings, uint32_t vendor, uint32_t part)
{
    for (unsigned i = 0; i < settings->device_count; i++) {
        const struct device_tuning *entry = &settings->devices[i];
        if ((entry->vendor == SETTING_AUTO || entry->vendor == vendor) &&
            (entry->part == SETTING_AUTO || entry->part == part))
            return *entry;
    }
    return device_untuned;
}
