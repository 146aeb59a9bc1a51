/* Which ports can talk, and by which route. Pure functions, so that fabrics which the lab lacks can be tested. */
#ifndef SDP_CM_PAIRING_H
#define SDP_CM_PAIRING_H

#include <infiniband/verbs.h>

#include "sdp_core/cm/message.h"

/* Why two ports cannot be joined by their port info alone, or NULL if they may be. */
const char *pairing_obstacle(const struct port_info *a, const struct port_info *b);

struct pairing {
    unsigned theirs, ours; /* indexes */
};

/* Both lists are in order of preference, and theirs counts first. Two ports make a rail if neither has a nearer
 * partner. False if there is no rail. */
bool pairing_choose(const struct port_info *theirs, unsigned their_count, const struct port_info *ours,
                    unsigned our_count, struct pairing *pairing);

/* The offset from both base LIDs for a new connection: the least used, and of those the lowest. `users` counts the
 * connections to that peer at each offset. */
unsigned pairing_lid_offset(unsigned lmc_a, unsigned lmc_b, const unsigned users[1 << MAX_LMC]);

/* The address of `peer` at its base LID. The caller sets the port and the index of its own GID. */
struct ibv_ah_attr pairing_address(const struct port_info *peer);

/* Among a port's GIDs the highest score is the default. */
unsigned pairing_gid_score(const struct ibv_gid_entry *entry);

/* Whether a list such as "mlx5_0,mlx5_1:2" names a port. NULL names all. */
bool pairing_list_names(const char *list, const char *device, unsigned number);

#endif
