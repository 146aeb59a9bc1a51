#include "sdp_core/cm/pairing.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "conf/settings.h"
#include "sdp_core/base/sys.h"

enum { FULL_MEMBER = 0x8000, PARTITION_MASK = 0x7fff, SUBNET_BYTES = 8, HOP_LIMIT = 64 };

static bool is_ipv4(const uint8_t gid[16])
{
    return !memcmp(gid, (const uint8_t[12]){[10] = 0xff, 0xff}, 12);
}

static bool is_link_local(const uint8_t gid[16])
{
    return gid[0] == 0xfe && gid[1] == 0x80;
}

static bool is_roce(const struct port_info *info)
{
    return info->fabric == FABRIC_ROCE_V1 || info->fabric == FABRIC_ROCE_V2;
}

const char *pairing_obstacle(const struct port_info *a, const struct port_info *b)
{
    if (a->fabric != b->fabric)
        return is_roce(a) && is_roce(b) ? "they use different versions of RoCE" : "their transports differ";
    if (a->fabric == FABRIC_IWARP)
        return "iWARP needs the cma manager, and TCP on its own interface";
    if (a->fabric == FABRIC_INFINIBAND && memcmp(a->gid, b->gid, SUBNET_BYTES) != 0)
        return "they are on different InfiniBand subnets";
    if (is_roce(a) && (is_ipv4(a->gid) != is_ipv4(b->gid) || is_link_local(a->gid) != is_link_local(b->gid)))
        return "their GIDs are different kinds of IP address";
    if ((a->partition ^ b->partition) & ~FULL_MEMBER)
        return "they are in different partitions";
    if (!((a->partition | b->partition) & FULL_MEMBER))
        return "both are limited members of their partition";
    return NULL;
}

/* 0 if they cannot talk; else it grows with the network bits that their addresses share. */
static unsigned nearness(const struct port_info *a, const struct port_info *b)
{
    if (pairing_obstacle(a, b))
        return 0;
    unsigned first = is_ipv4(a->gid) ? 96 : 0, end = first ? 120 : 64, bit = first;
    while (bit < end && !((a->gid[bit / 8] ^ b->gid[bit / 8]) & 0x80 >> bit % 8))
        bit++;
    return 1 + bit - first;
}

static unsigned nearest(const struct port_info *info, const struct port_info *others, unsigned count)
{
    unsigned best = 0;
    for (unsigned i = 0; i < count; i++)
        best = (unsigned)most(best, nearness(info, &others[i]));
    return best;
}

uint32_t pairing_port_id(const struct port_info *info)
{
    uint32_t id = info->number;
    for (const char *letter = info->device; *letter; letter++)
        id = (id * 16777619) ^ (uint8_t)*letter;
    return id;
}

void pairing_note_failure(struct failed_rails *failed, struct rail rail, uint64_t now)
{
    struct failed_rail *place = failed->items;
    for (struct failed_rail *item = failed->items; item < failed->items + REMEMBERED_RAILS; item++) {
        if (item->rail.ours == rail.ours && item->rail.theirs == rail.theirs) {
            place = item;
            break;
        }
        if (item->at < place->at)
            place = item;
    }
    *place = (struct failed_rail){rail, now};
}

void pairing_forget_failures(struct failed_rails *failed, uint64_t before)
{
    for (unsigned i = 0; i < REMEMBERED_RAILS; i++)
        if (failed->items[i].at < before)
            failed->items[i].at = 0;
}

uint64_t pairing_last_failure(const struct failed_rails *failed, const struct port_info *ours,
                              const struct port_info *theirs)
{
    uint64_t last = 0;
    for (const struct failed_rail *item = failed->items; item < failed->items + REMEMBERED_RAILS; item++)
        if (item->at > last && item->rail.ours == pairing_port_id(ours) &&
            (!theirs || item->rail.theirs == pairing_port_id(theirs)))
            last = item->at;
    return last;
}

static bool has_namesake(const struct port_info *info, const struct port_info *others, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (pairing_port_id(info) == pairing_port_id(&others[i]) && !pairing_obstacle(info, &others[i]))
            return true;
    return false;
}

bool pairing_choose(const struct port_info *theirs, unsigned their_count, const struct port_info *ours,
                    unsigned our_count, const struct failed_rails *failed, struct pairing *pairing)
{
    uint64_t least_doubt = UINT64_MAX;
    for (unsigned t = 0; t < their_count; t++) {
        unsigned best = nearest(&theirs[t], ours, our_count);
        for (unsigned o = 0; best && o < our_count; o++) {
            if (nearness(&theirs[t], &ours[o]) != best || nearest(&ours[o], theirs, their_count) != best)
                continue;
            /* Separate InfiniBand fabrics often keep the default subnet prefix, but hosts are cabled alike. */
            bool crosses = ours[o].fabric == FABRIC_INFINIBAND && !has_namesake(&ours[o], &theirs[t], 1) &&
                           (has_namesake(&ours[o], theirs, their_count) || has_namesake(&theirs[t], ours, our_count));
            uint64_t doubt = 2 * pairing_last_failure(failed, &ours[o], &theirs[t]) + crosses;
            if (doubt < least_doubt) {
                least_doubt = doubt;
                *pairing = (struct pairing){t, o};
            }
        }
    }
    return least_doubt != UINT64_MAX;
}

unsigned pairing_lid_offset(unsigned lmc_a, unsigned lmc_b, const unsigned users[1 << MAX_LMC])
{
    unsigned best = 0;
    for (unsigned offset = 1; offset < 1U << least(lmc_a, lmc_b); offset++)
        if (users[offset] < users[best])
            best = offset;
    return best;
}

struct ibv_ah_attr pairing_address(const struct port_info *peer)
{
    struct ibv_ah_attr address = {.dlid = peer->lid, .is_global = is_roce(peer), .grh.hop_limit = HOP_LIMIT};
    memcpy(address.grh.dgid.raw, peer->gid, sizeof peer->gid);
    return address;
}

static unsigned gid_kind_rank(const struct ibv_gid_entry *entry)
{
    if (entry->gid_type == IBV_GID_TYPE_IB)
        return 1;
    unsigned reach = is_ipv4(entry->gid.raw) ? 2 : !is_link_local(entry->gid.raw);
    return 1 + reach + (entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? 3 : 0);
}

static bool is_gid_of(const uint8_t gid[16], const union address *address)
{
    if (address->any.sa_family == AF_INET)
        return is_ipv4(gid) && !memcmp(gid + 12, &address->v4.sin_addr, 4);
    return !memcmp(gid, &address->v6.sin6_addr, 16);
}

const struct ibv_gid_entry *pairing_choose_gid(const struct ibv_gid_entry *gids, size_t count, unsigned port,
                                               uint32_t wanted, const union address *local)
{
    const struct ibv_gid_entry *best = NULL;
    unsigned best_score = 0;
    for (size_t i = 0; i < count; i++) {
        const struct ibv_gid_entry *gid = &gids[i];
        /* The kind counts first: both ends must choose the same, and the peer's TCP may not run on its RDMA port. */
        unsigned score = 2 * gid_kind_rank(gid) + (local && is_gid_of(gid->gid.raw, local));
        if (gid->port_num == port && (wanted == SETTING_AUTO || wanted == gid->gid_index) &&
            gid->gid_index <= UINT8_MAX && score > best_score) {
            best = gid;
            best_score = score;
        }
    }
    return best;
}

enum membership pairing_membership(uint16_t key, uint32_t wanted)
{
    if (!(key & PARTITION_MASK) || (wanted != SETTING_AUTO && (wanted ^ key) & PARTITION_MASK))
        return MEMBER_NONE;
    return key & FULL_MEMBER ? MEMBER_FULL : MEMBER_LIMITED;
}

unsigned pairing_rate(unsigned width, unsigned speed)
{
    /* Each code is one bit: SDR, DDR, QDR, FDR10, FDR, EDR, HDR, NDR. The last entries are for no bit at all. */
    static const unsigned lanes[] = {1, 4, 8, 12, 2, 1}, lane_rates[] = {25, 50, 100, 100, 140, 250, 500, 1000, 0};
    return lanes[__builtin_ctz(width | 1U << 5)] * lane_rates[__builtin_ctz(speed | 1U << 8)];
}

uint8_t pairing_traffic_class(const char *text)
{
    static const char prefix[] = "Global tclass=";
    long number = strtol(strncmp(text, prefix, strlen(prefix)) ? text : text + strlen(prefix), NULL, 10);
    return number > 0 && number <= UINT8_MAX ? (uint8_t)number : 0;
}

bool pairing_list_names(const char *list, const char *device, unsigned number)
{
    if (!list)
        return true;
    char port[IBV_SYSFS_NAME_MAX + sizeof ":255"];
    snprintf(port, sizeof port, "%s:%u", device, number);
    for (size_t length; *(list += strspn(list, ", ")); list += length) {
        length = strcspn(list, ", ");
        if ((length == strlen(device) || length == strlen(port)) && !strncmp(list, port, length))
            return true;
        if (!number && !strncmp(list, port, strlen(device) + 1))
            return true;
    }
    return false;
}
