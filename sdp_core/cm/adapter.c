#include "sdp_core/cm/adapter.h"

#include <dirent.h>
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "common/log/log.h"
#include "conf/conf.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/base/text_file.h"
#include "sdp_core/cm/mappings.h"
#include "sdp_core/cm/pairing.h"

#define SCAN_INTERVAL (250 * MILLISECOND)

enum { DEFAULT_INLINE = 220, DEFAULT_DEPTH = 64, MAX_FOREIGN = 64 };
enum { MAX_GIDS = 4 * 256 }; /* of all an adapter's ports: with one too few places the query fails */

static void device_file_removed(struct watch *watch, uint32_t events);
static void close_lost_adapters(struct work_item *work);

static LIST_HEAD(, adapter) adapters;
static uint64_t next_scan;
static struct ibv_context *foreign[MAX_FOREIGN];
static struct watch removals = {.fd = -1, .ready = device_file_removed};
static struct work_item closing = {.run = close_lost_adapters};

static void close_adapter(struct adapter *adapter)
{
    LIST_REMOVE(adapter, link);
    watch_close(&adapter->events);
    own_fd_disown(adapter->context->cmd_fd);
    own_fd_disown(adapter->context->async_fd);
    ibverbs.ibv_close_device(adapter->context);
    free(adapter->gids);
    free(adapter);
}

static void close_lost_adapters(struct work_item *work)
{
    (void)work;
    list_for_each (adapter, LIST_FIRST(&adapters), link.le_next)
        if (adapter->lost && LIST_EMPTY(&adapter->users))
            close_adapter(adapter);
}

void adapter_remove_user(struct adapter_user *user)
{
    LIST_REMOVE(user, link);
    work_schedule(&closing);
}

static void announce(struct adapter *adapter, const struct ibv_async_event *event)
{
    if (event->event_type == IBV_EVENT_DEVICE_FATAL) {
        adapter->lost = true;
        watch_close(&adapter->events);
        work_schedule(&closing);
    }
    list_for_each (user, LIST_FIRST(&adapter->users), link.le_next)
        user->notify(user, event);
}

static void lose(struct adapter *adapter)
{
    announce(adapter, &(struct ibv_async_event){.event_type = IBV_EVENT_DEVICE_FATAL});
}

static void event_came(struct watch *watch, uint32_t events)
{
    (void)events;
    struct adapter *adapter = CONTAINER_OF(watch, struct adapter, events);
    struct ibv_async_event event;
    if (!ibverbs.ibv_get_async_event(adapter->context, &event)) {
        ibverbs.ibv_ack_async_event(&event);
        announce(adapter, &event);
    } else if (errno != EAGAIN) {
        lose(adapter);
    }
}

static bool is_removed(const struct ibv_context *context)
{
    struct stat status = {0};
    return SYS(fstat, context->cmd_fd, &status) || !status.st_nlink;
}

static void notice_removals(void)
{
    list_for_each (adapter, LIST_FIRST(&adapters), link.le_next)
        if (!adapter->lost && is_removed(adapter->context))
            lose(adapter);
    for (unsigned i = 0; i < MAX_FOREIGN; i++) {
        if (foreign[i] && is_removed(foreign[i])) {
            own_fd_close(&foreign[i]->cmd_fd);
            own_fd_close(&foreign[i]->async_fd);
            foreign[i] = NULL;
        }
    }
}

static void device_file_removed(struct watch *watch, uint32_t events)
{
    (void)events;
    char ignored[1024];
    SYS(read, watch->fd, ignored, sizeof ignored);
    notice_removals();
}

/* Soft-RoCE and Soft-iWARP send no event: their removal waits until every process has closed them. */
static void watch_for_removal(const struct adapter *adapter)
{
    uint32_t vendor = adapter->limits.vendor_id;
    if (removals.fd >= 0 || (vendor != 0 && vendor != VENDOR_SOFT_ROCE && vendor != VENDOR_SOFT_IWARP))
        return;
    if (own_fd_adopt(&removals.fd, SYS(inotify_init1, IN_CLOEXEC | IN_NONBLOCK))) {
        SYS(inotify_add_watch, removals.fd, "/dev/infiniband", IN_DELETE);
        watch_set(&removals, EPOLLIN);
    }
}

void adapter_adopt_context(struct ibv_context *context)
{
    unsigned slot = 0;
    while (slot < MAX_FOREIGN && foreign[slot])
        slot++;
    if (slot == MAX_FOREIGN || context->cmd_fd < 0 || own_fd_is(context->cmd_fd))
        return;
    foreign[slot] = context;
    /* The other library goes on using the context in a forked child. */
    if (own_fd_adopt(&context->cmd_fd, context->cmd_fd))
        own_fd_keep_in_children(context->cmd_fd);
    if (own_fd_adopt(&context->async_fd, context->async_fd))
        own_fd_keep_in_children(context->async_fd);
}

static void open_adapter(struct ibv_device *device)
{
    struct ibv_context *context = ibverbs.ibv_open_device(device);
    if (!context) {
        log_line(LOG_AT_DEBUG, "cannot open %s: error %d", device->name, errno);
        return;
    }
    struct ibv_device_attr limits;
    struct adapter *adapter = NULL;
    if (!ibverbs.ibv_query_device(context, &limits))
        adapter = calloc(1, sizeof *adapter + limits.phys_port_cnt * sizeof(struct port));
    if (!adapter) {
        ibverbs.ibv_close_device(context);
        return;
    }
    adapter->context = context;
    adapter->limits = limits;
    adapter->events = (struct watch){.fd = -1, .ready = event_came};
    LIST_INSERT_HEAD(&adapters, adapter, link);
    if (own_fd_adopt(&context->cmd_fd, context->cmd_fd) && watch_library_fd(&adapter->events, &context->async_fd))
        watch_for_removal(adapter);
    else
        close_adapter(adapter);
}

static const struct ibv_gid_entry *gid_for(const struct port *port, const union address *local)
{
    return pairing_choose_gid(port->adapter->gids, port->adapter->gid_count, port->info.number,
                              conf_settings()->gid_index, local);
}

static bool choose_gid(struct port *port)
{
    const struct ibv_gid_entry *best = gid_for(port, NULL);
    if (!best)
        return false;
    port->gid_index = (uint8_t)best->gid_index;
    memcpy(port->info.gid, best->gid.raw, sizeof port->info.gid);
    if (best->gid_type != IBV_GID_TYPE_IB)
        port->info.fabric = best->gid_type == IBV_GID_TYPE_ROCE_V2 ? FABRIC_ROCE_V2 : FABRIC_ROCE_V1;
    return true;
}

static bool choose_partition(struct port *port, uint16_t table_size)
{
    enum membership best = MEMBER_NONE;
    for (uint16_t index = 0; index < table_size && best != MEMBER_FULL; index++) {
        __be16 key;
        if (ibverbs.ibv_query_pkey(port->adapter->context, port->info.number, index, &key))
            continue;
        enum membership membership = pairing_membership(be16toh(key), conf_settings()->partition_key);
        if (membership > best) {
            best = membership;
            port->partition_index = index;
            port->info.partition = be16toh(key);
        }
    }
    return best != MEMBER_NONE;
}

/* The first file is that of NVIDIA's drivers. The second is rdma_cm's default, while configfs shows it. */
static uint8_t read_traffic_class(const char *device, unsigned number)
{
    char paths[2][IBV_SYSFS_PATH_MAX], text[32];
    snprintf(paths[0], sizeof *paths, "/sys/class/infiniband/%s/tc/%u/traffic_class", device, number);
    snprintf(paths[1], sizeof *paths, "/sys/kernel/config/rdma_cm/%s/ports/%u/default_roce_tos", device, number);
    uint8_t found = 0;
    for (unsigned i = 0; !found && i < COUNT_OF(paths); i++)
        if (text_file_read(paths[i], text, sizeof text) > 0)
            found = pairing_traffic_class(text);
    return found;
}

static void tune(struct port_info *info, const struct ibv_device_attr *limits)
{
    struct device_tuning tuning = settings_tuning(conf_settings(), info->vendor, info->part);
    while (info->mtu > IBV_MTU_256 && 128U << info->mtu > tuning.mtu)
        info->mtu--;
    info->inline_size = (uint16_t)(tuning.inline_size == SETTING_AUTO ? DEFAULT_INLINE : tuning.inline_size);
    size_t depth = tuning.queue_depth == SETTING_AUTO ? DEFAULT_DEPTH : tuning.queue_depth;
    info->queue_depth = (uint16_t)least(depth, least((size_t)limits->max_qp_wr, (size_t)limits->max_cqe / 2));
}

static bool read_port(struct port *port, uint8_t number)
{
    const struct adapter *adapter = port->adapter;
    const struct ibv_device *device = adapter->context->device;
    struct ibv_port_attr state = {0};
    if (!pairing_list_names(conf_settings()->rdma_ports, device->name, number) ||
        ibverbs.ibv_query_port(adapter->context, number, (struct _compat_ibv_port_attr *)&state) ||
        state.state != IBV_PORT_ACTIVE)
        return false;
    port->rate = pairing_rate(state.active_width, state.active_speed);
    port->traffic_class = state.link_layer == IBV_LINK_LAYER_ETHERNET ? read_traffic_class(device->name, number) : 0;
    port->info =
        (struct port_info){.lid = state.lid,
                           .fabric = device->transport_type == IBV_TRANSPORT_IB ? FABRIC_INFINIBAND : FABRIC_IWARP,
                           .mtu = (uint8_t)state.active_mtu,
                           .lmc = state.lmc,
                           .number = number,
                           .vendor = adapter->limits.vendor_id,
                           .part = adapter->limits.vendor_part_id};
    memcpy(port->info.device, device->name, sizeof port->info.device - 1);
    tune(&port->info, &adapter->limits);
    return device->transport_type == IBV_TRANSPORT_IWARP ||
           (device->transport_type == IBV_TRANSPORT_IB && choose_gid(port) &&
            choose_partition(port, state.pkey_tbl_len));
}

static void read_ports(struct adapter *adapter)
{
    struct ibv_gid_entry gids[MAX_GIDS];
    ssize_t count = ibverbs._ibv_query_gid_table(adapter->context, gids, MAX_GIDS, 0, sizeof *gids);
    free(adapter->gids);
    adapter->gids = count > 0 ? calloc((size_t)count, sizeof *gids) : NULL;
    adapter->gid_count = adapter->gids ? (size_t)count : 0;
    if (adapter->gids)
        memcpy(adapter->gids, gids, adapter->gid_count * sizeof *gids);
    for (uint8_t i = 0; i < adapter->limits.phys_port_cnt; i++) {
        struct port *port = &adapter->ports[i];
        port->adapter = adapter;
        port->usable = read_port(port, (uint8_t)(i + 1));
    }
}

static struct adapter *adapter_named(const char *name)
{
    list_for_each (adapter, LIST_FIRST(&adapters), link.le_next)
        if (!adapter->lost && !strcmp(adapter->context->device->name, name))
            return adapter;
    return NULL;
}

bool kernel_has_rdma_device(void)
{
    DIR *folder = opendir("/sys/class/infiniband");
    if (!folder)
        return false;
    const struct dirent *entry;
    while ((entry = readdir(folder)) && entry->d_name[0] == '.')
        ;
    closedir(folder);
    return entry;
}

static void scan(void)
{
    service_may_open(true);
    notice_removals();
    struct ibv_device **devices =
        kernel_has_rdma_device() && ibverbs.is_loaded ? ibverbs.ibv_get_device_list(NULL) : NULL;
    if (!devices)
        return;
    for (struct ibv_device **device = devices; *device; device++)
        if (pairing_list_names(conf_settings()->rdma_ports, (*device)->name, 0) && !adapter_named((*device)->name))
            open_adapter(*device);
    ibverbs.ibv_free_device_list(devices);
    list_for_each (adapter, LIST_FIRST(&adapters), link.le_next)
        if (!adapter->lost)
            read_ports(adapter);
}

bool adapters_scan(void)
{
    if (clock_now() >= next_scan) {
        scan();
        next_scan = clock_now() + SCAN_INTERVAL;
    }
    struct port *ports[MAX_PORTS];
    return ports_by_preference(ports, 0);
}

static uint32_t tie_breaker(const struct port *port, unsigned seed)
{
    uint64_t mixed = (port->adapter->limits.node_guid + port->info.number) * UINT64_C(0x9e3779b97f4a7c15);
    return (uint32_t)(((mixed >> 32) ^ (seed * UINT64_C(0x2545f491))) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static bool port_is_better(const struct port *a, const struct port *b, unsigned seed)
{
    if (a->rate != b->rate)
        return a->rate > b->rate;
    return a->load != b->load ? a->load < b->load : tie_breaker(a, seed) < tie_breaker(b, seed);
}

unsigned ports_by_preference(struct port *ports[MAX_PORTS], unsigned seed)
{
    unsigned count = 0;
    list_for_each (adapter, LIST_FIRST(&adapters), link.le_next) {
        for (unsigned i = 0; !adapter->lost && i < adapter->limits.phys_port_cnt; i++) {
            struct port *port = &adapter->ports[i];
            if (!port->usable || (count == MAX_PORTS && !port_is_better(port, ports[count - 1], seed)))
                continue;
            unsigned place = count < MAX_PORTS ? count++ : count - 1;
            for (; place && port_is_better(port, ports[place - 1], seed); place--)
                ports[place] = ports[place - 1];
            ports[place] = port;
        }
    }
    return count;
}

struct port *port_named(const char *device, unsigned number)
{
    struct adapter *adapter = adapter_named(device);
    if (!adapter || !number || number > adapter->limits.phys_port_cnt || !adapter->ports[number - 1].usable)
        return NULL;
    return &adapter->ports[number - 1];
}

void address_apply_settings(struct ibv_ah_attr *address)
{
    const struct settings *settings = conf_settings();
    if (settings->service_level != SETTING_AUTO)
        address->sl = (uint8_t)settings->service_level;
    if (settings->traffic_class != SETTING_AUTO)
        address->grh.traffic_class = (uint8_t)settings->traffic_class;
}

struct port_info port_info_for(const struct port *port, const union address *local)
{
    struct port_info info = port->info;
    const struct ibv_gid_entry *gid = info.fabric == FABRIC_IWARP ? NULL : gid_for(port, local);
    if (gid)
        memcpy(info.gid, gid->gid.raw, sizeof info.gid);
    return info;
}

struct ibv_ah_attr port_address_of(const struct port *port, const union address *local, const struct port_info *peer)
{
    const struct ibv_gid_entry *gid = gid_for(port, local);
    struct ibv_ah_attr address = pairing_address(peer);
    address.port_num = port->info.number;
    address.grh.sgid_index = gid ? (uint8_t)gid->gid_index : port->gid_index;
    address.grh.traffic_class = port->traffic_class;
    address_apply_settings(&address);
    return address;
}

void adapters_close(bool for_good)
{
    while (!LIST_EMPTY(&adapters))
        close_adapter(LIST_FIRST(&adapters));
    next_scan = 0;
    if (for_good)
        watch_close(&removals);
}

void adapters_forked(void)
{
    if (!LIST_EMPTY(&adapters))
        mappings_drop();
    LIST_INIT(&adapters);
    next_scan = 0;
    removals.fd = -1;
    removals.events = 0;
}
