/* Which ports can talk, and by which route. Pure functions, so that fabrics which the lab lacks can be tested. */
#ifndef SDP_CM_PAIRING_H
#define SDP_CM_PAIRING_H

#include <infiniband/verbs.h>

#include "sdp_core/base/address.h"
#include "sdp_core/cm/message.h"

/* Why two ports cannot be joined by their port info alone, or NULL if they may be. */
const char *pairing_obstacle(const struct port_info *a, const struct port_info *b);

enum { REMEMBERED_RAILS = 16 };

/* A pair of ports, each by its pairing_port_id. */
struct rail {
    uint32_t ours, theirs;
};

/* The rails to one host that have failed. */
struct failed_rails {
    struct failed_rail {
        struct rail rail;
        uint64_t at; /* 0 if unused */
    } items[REMEMBERED_RAILS];
};

uint32_t pairing_port_id(const struct port_info *info);
void pairing_note_failure(struct failed_rails *failed, struct rail rail, uint64_t now);
void pairing_forget_failures(struct failed_rails *failed, uint64_t before);
/* When that rail last failed, or with `theirs` NULL any from our port. 0 is never. */
uint64_t pairing_last_failure(const struct failed_rails *failed, const struct port_info *ours,
                              const struct port_info *theirs);

struct pairing {
    unsigned theirs, ours; /* indexes */
};

/* Both lists are in order of preference, and theirs counts first. Two ports make a rail if neither has a nearer
 * partner. A rail that has failed comes last, and before it one that crosses InfiniBand ports of different names. False
 * if there is no rail. */
bool pairing_choose(const struct port_info *theirs, unsigned their_count, const struct port_info *ours,
                    unsigned our_count, const struct failed_rails *failed, struct pairing *pairing);

/* The offset from both base LIDs for a new connection: the least used, and of those the lowest. `users` counts the
 * connections to that peer at each offset. */
unsigned pairing_lid_offset(unsigned lmc_a, unsigned lmc_b, const unsigned users[1 << MAX_LMC]);

/* The address of `peer` at its base LID. The caller sets the port and the index of its own GID. */
struct ibv_ah_attr pairing_address(const struct port_info *peer);

/* A port's GID from an adapter's table, or NULL: the one at index `wanted`, or with SETTING_AUTO the best kind. Among
 * those of one kind, that of TCP's `local` address wins, which may be NULL. */
const struct ibv_gid_entry *pairing_choose_gid(const struct ibv_gid_entry *gids, size_t count, unsigned port,
                                               uint32_t wanted, const union address *local);

/* How well an entry of a port's partition table serves the setting `wanted`. */
enum membership { MEMBER_NONE, MEMBER_LIMITED, MEMBER_FULL };
enum membership pairing_membership(uint16_t key, uint32_t wanted);

/* In units of 100 Mb/s, from ibv_port_attr's codes. */
unsigned pairing_rate(unsigned width, unsigned speed);

/* From the text of a port's setting: "106" or "Global tclass=106". 0 if it sets none. */
uint8_t pairing_traffic_class(const char *text);

/* Whether a list such as "mlx5_0,mlx5_1:2" names a port, or with `number` 0 any of the device's. NULL names all. */
bool pairing_list_names(const char *list, const char *device, unsigned number);

#endif
