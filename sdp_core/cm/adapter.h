/* This host's RDMA adapters and their ports, opened for this process. Under the control lock. */
#ifndef SDP_CM_ADAPTER_H
#define SDP_CM_ADAPTER_H

#include "sdp_core/base/address.h"
#include "sdp_core/cm/ibverbs.h"
#include "sdp_core/cm/message.h"

enum { VENDOR_SOFT_ROCE = 0xffffff, VENDOR_SOFT_IWARP = 0x626d74 };

struct port {
    struct adapter *adapter;
    struct port_info info;
    bool usable;
    uint8_t gid_index;     /* of info.gid */
    uint8_t traffic_class; /* the administrator's default */
    uint16_t partition_index;
    unsigned rate; /* only to compare ports by */
    unsigned load; /* queue pairs */
};

/* Whatever keeps objects on an adapter. The loss of the adapter comes as IBV_EVENT_DEVICE_FATAL. */
struct adapter_user {
    void (*notify)(struct adapter_user *, const struct ibv_async_event *);
    LIST_ENTRY(adapter_user) link;
};

struct adapter {
    struct ibv_context *context;
    struct ibv_device_attr limits;
    struct ibv_gid_entry *gids; /* of all its ports */
    size_t gid_count;
    bool lost;
    LIST_HEAD(, adapter_user) users;
    struct watch events;
    LIST_ENTRY(adapter) link;
    struct port ports[];
};

/* Spares a host without RDMA the loading of the libraries. */
bool kernel_has_rdma_device(void);

/* Brings the list up to date, at most a few times a second. False if no port is usable. */
bool adapters_scan(void);

/* The usable ports, best first: fast, little used. `seed` breaks ties, so that processes spread too. */
unsigned ports_by_preference(struct port *ports[MAX_PORTS], unsigned seed);

/* NULL unless it is usable. */
struct port *port_named(const char *device, unsigned number);

/* With the GID that suits a TCP connection from `local`. */
struct port_info port_info_for(const struct port *port, const union address *local);
/* The address of `peer` as seen from that GID, or from the default if `local` is NULL. The settings' service level and
 * traffic class are applied. */
struct ibv_ah_attr port_address_of(const struct port *port, const union address *local, const struct port_info *peer);
void address_apply_settings(struct ibv_ah_attr *address);

void adapter_remove_user(struct adapter_user *user);

/* For a context that another library opened and keeps: its descriptors move out of the program's way, and are closed
 * when the device is removed. The context must never be freed. */
void adapter_adopt_context(struct ibv_context *context);

/* Closes the adapters, which must have no users. Unless `for_good`, removals are still watched. */
void adapters_close(bool for_good);
void adapters_forked(void);

#endif
