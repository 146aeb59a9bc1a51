/* Choices that the lab cannot show, since it has no InfiniBand, LMC or iWARP; and the proof of the key. */
#undef NDEBUG
#include <arpa/inet.h>
#include <assert.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/cm/directory.h"
#include "sdp_core/cm/pairing.h"
#include "sdp_core/verbs/budget.h"
#include "sdp_core/verbs/hosts.h"
#include "sdp_core/verbs/transcript.h"
#include "sdp_core/verbs/zcopy_choice.h"

static struct port_info info(enum fabric fabric, const char *gid, uint16_t partition)
{
    struct port_info info = {.fabric = (uint8_t)fabric, .partition = partition, .lid = 8};
    assert(inet_pton(AF_INET6, gid, info.gid) == 1);
    return info;
}

static struct port_info infiniband(const char *gid)
{
    return info(FABRIC_INFINIBAND, gid, 0xffff);
}

static struct port_info roce(const char *gid)
{
    return info(FABRIC_ROCE_V2, gid, 0xffff);
}

static bool differ_in(struct port_info a, struct port_info b, const char *cause)
{
    return strstr(pairing_obstacle(&a, &b) ?: "nothing", cause) && strstr(pairing_obstacle(&b, &a) ?: "nothing", cause);
}

static void obstacles(void)
{
    struct port_info fabric = infiniband("fe80::1"), ethernet = roce("::ffff:10.0.0.1");
    assert(differ_in(fabric, infiniband("fe80::2"), "nothing"));
    assert(differ_in(fabric, infiniband("fe80:0:0:1::2"), "subnets")); /* although the LIDs are the same */
    assert(differ_in(fabric, ethernet, "transports"));
    assert(differ_in(ethernet, info(FABRIC_IWARP, "::", 0), "transports"));
    assert(differ_in(info(FABRIC_IWARP, "::", 0), info(FABRIC_IWARP, "::", 0), "cma"));
    assert(differ_in(ethernet, info(FABRIC_ROCE_V1, "::ffff:10.0.0.2", 0xffff), "versions"));
    assert(differ_in(ethernet, roce("fd00::1"), "kinds of IP"));
    assert(differ_in(ethernet, roce("::ffff:192.0.2.1"), "nothing")); /* RoCE v2 is routed */
    assert(differ_in(fabric, info(FABRIC_INFINIBAND, "fe80::2", 0x8001), "partitions"));
    struct port_info limited = info(FABRIC_INFINIBAND, "fe80::2", 0x7fff);
    assert(differ_in(fabric, limited, "nothing") && differ_in(limited, limited, "limited"));
}

static struct failed_rails failed;

static bool chooses(const struct port_info theirs[2], const struct port_info *ours, unsigned count, unsigned their,
                    unsigned our)
{
    struct pairing pairing;
    return pairing_choose(theirs, 2, ours, count, &failed, &pairing) && pairing.theirs == their && pairing.ours == our;
}

static void rails(void)
{
    struct port_info theirs[] = {roce("::ffff:10.0.1.1"), roce("::ffff:10.0.0.1")};
    struct port_info ours[] = {roce("::ffff:10.0.0.2"), roce("::ffff:10.0.1.2")};
    assert(chooses(theirs, ours, 2, 0, 1));
    assert(chooses(theirs, ours, 1, 1, 0)); /* their first port has no partner here */
    struct port_info mixed[] = {infiniband("fe80::1"), roce("::ffff:10.0.0.1")};
    assert(chooses(mixed, ours, 2, 1, 0));
    struct port_info subnets[] = {infiniband("fe80:0:0:1::2"), infiniband("fe80::2"), infiniband("fe80::3")};
    assert(chooses(mixed, subnets, 3, 0, 1));
    assert(!pairing_choose(theirs, 2, subnets, 3, &failed, &(struct pairing){0}));

    struct ibv_ah_attr local = pairing_address(&subnets[1]), routed = pairing_address(&ours[0]);
    assert(!local.is_global && local.dlid == 8 && routed.is_global && !memcmp(&routed.grh.dgid, ours[0].gid, 16));
}

static void lids(void)
{
    unsigned users[1 << MAX_LMC] = {0};
    for (unsigned connection = 0; connection < 10; connection++) {
        unsigned offset = pairing_lid_offset(3, 2, users);
        assert(offset == connection % 4);
        users[offset]++;
    }
    assert(pairing_lid_offset(0, 7, users) == 0);
    users[1] = 0;
    assert(pairing_lid_offset(2, 2, users) == 1);
}

static struct ibv_gid_entry gid(uint32_t index, enum ibv_gid_type type, const char *text)
{
    struct ibv_gid_entry entry = {.gid_index = index, .port_num = 1, .gid_type = type};
    assert(inet_pton(AF_INET6, text, &entry.gid) == 1);
    return entry;
}

static void gids(void)
{
    const struct ibv_gid_entry table[] = {
        gid(0, IBV_GID_TYPE_ROCE_V1, "::ffff:10.0.7.1"), gid(1, IBV_GID_TYPE_ROCE_V2, "fe80::1"),
        gid(2, IBV_GID_TYPE_ROCE_V2, "fd00::1"), gid(3, IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1"),
        gid(4, IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.7.1")};
    for (size_t count = 1; count <= 4; count++)
        assert(pairing_choose_gid(table, count, 1, SETTING_AUTO, NULL) == &table[count - 1]);
    union address vlan = {.v4 = {AF_INET, 0, {inet_addr("10.0.7.1")}, {0}}}, ipv6 = {.v6.sin6_family = AF_INET6};
    memcpy(&ipv6.v6.sin6_addr, &table[2].gid, 16);
    assert(pairing_choose_gid(table, 5, 1, SETTING_AUTO, &vlan) == &table[4]);
    assert(pairing_choose_gid(table, 5, 1, SETTING_AUTO, &ipv6) == &table[3]);
    assert(pairing_choose_gid(table, 5, 1, 1, &vlan) == &table[1]);
    assert(!pairing_choose_gid(table, 5, 2, SETTING_AUTO, &vlan));
}

static void ports(void)
{
    assert(pairing_membership(0, SETTING_AUTO) == MEMBER_NONE &&
           pairing_membership(0x8000, SETTING_AUTO) == MEMBER_NONE);
    assert(pairing_membership(0x7fff, SETTING_AUTO) == MEMBER_LIMITED &&
           pairing_membership(0x8001, SETTING_AUTO) == MEMBER_FULL);
    assert(pairing_membership(0x8001, 1) == MEMBER_FULL && pairing_membership(0xffff, 1) == MEMBER_NONE);

    enum { X1 = 1, X4 = 2, X2 = 16, QDR = 4, FDR = 16, EDR = 32, HDR = 64, NDR = 128 };
    assert(pairing_rate(X1, EDR) == 250 && pairing_rate(X4, QDR) == 400 && pairing_rate(X4, FDR) == 560);
    assert(pairing_rate(X2, HDR) == pairing_rate(X4, EDR) && pairing_rate(X4, NDR) == 4000 && !pairing_rate(0, 0));

    assert(pairing_traffic_class("106\n") == 106 && pairing_traffic_class("Global tclass=162\n") == 162);
    assert(!pairing_traffic_class("Global tclass=-1") && !pairing_traffic_class("src_ip=1.1.1.2,tclass=16"));

    const char *list = "mlx5_1, mlx5_20:2,";
    assert(pairing_list_names(NULL, "rxe0", 1) && pairing_list_names(list, "mlx5_1", 2));
    assert(pairing_list_names(list, "mlx5_20", 2) && !pairing_list_names(list, "mlx5_20", 1));
    assert(!pairing_list_names(list, "mlx5_2", 2) && !pairing_list_names(list, "mlx5_10", 1));
    assert(pairing_list_names(list, "mlx5_1", 0) && pairing_list_names(list, "mlx5_20", 0));
    assert(!pairing_list_names(list, "mlx5_2", 0));
}

static void messages(void)
{
    struct cm_message sent = cm_message_in_reply(&(struct cm_message){.client_port = 7}, CM_REQUEST), got;
    sent.ring_bits = MIN_RING_BITS;
    strcpy(sent.host, "a\nb");
    assert(!cm_message_decode(&got, &sent, sizeof sent) && got.client_port == 7 && !strcmp(got.host, "a?b"));
    assert(!cm_message_decode(&got, &sent, 56) && !got.host[0]);
    assert(cm_message_decode(&got, &sent, 55) == REASON_NO_PEER);
    sent.ring_bits = MAX_RING_BITS + 1;
    assert(cm_message_decode(&got, &sent, sizeof sent) == REASON_NO_PEER);
    sent.version++;
    assert(cm_message_decode(&got, &sent, 12) == REASON_VERSION && got.client_port == 7);
}

static char stage[STAGE_SIZE], ring[1 << MIN_RING_BITS];

static unsigned notify(struct inbox *inbox, uint32_t notice)
{
    return inbox_accept(inbox, &(struct mailbox){.start = sizeof ring - 2}, stage, &(struct ring){ring, sizeof ring},
                        notice);
}

static void staging(void)
{
    struct inbox inbox = {0};
    strcpy(stage, "staged");
    notify(&inbox, notice_of(NOTICE_MESSAGE, CONTROL_START));
    notify(&inbox, notice_of_payload(4, 0));
    assert(!memcmp(ring + sizeof ring - 2, "st", 2) && !strcmp(ring, "ag"));
    notify(&inbox, notice_of(NOTICE_DIRECT, 1));
    notify(&inbox, notice_of_payload(STAGE_SIZE + 1, 0));
    assert(!strcmp(ring, "ag") && !inbox.corrupt);
    assert(notify(&inbox, notice_of(NOTICE_DIRECT, 0)) == FOR_PATH);
    notify(&inbox, notice_of_payload(STAGE_SIZE - 5, 0));
    assert(ring[STAGE_SIZE + 3] == 'd' && !inbox.corrupt);
    notify(&inbox, notice_of_payload(STAGE_SIZE + 1, 0));
    assert(inbox.corrupt);
}

static void shares(void)
{
    assert(budget_share_of_adapter(&(struct ibv_device_attr){.max_qp = 1024, .max_pd = 4096, .max_mr = 1 << 20}, 8) ==
           96);
    assert(budget_share_of_adapter(&(struct ibv_device_attr){.max_qp = 1024, .max_pd = 64, .max_mr = 1 << 20}, 1) ==
           48);
    assert(budget_share_of_adapter(&(struct ibv_device_attr){.max_qp = 1024, .max_pd = 4096, .max_mr = 200}, 2) == 15);
}

static bool is_complete_after(struct inbox *inbox, uint32_t notice)
{
    notify(inbox, notice);
    assert(!inbox->corrupt);
    return inbox_is_complete(inbox);
}

static void idle(void)
{
    struct inbox inbox = {0};
    assert(!is_complete_after(&inbox, notice_of(NOTICE_MESSAGE, CONTROL_START)));
    assert(is_complete_after(&inbox, notice_of(NOTICE_IDLE, 0)));
    assert(is_complete_after(&inbox, notice_of(NOTICE_CREDIT, 1)));
    assert(!is_complete_after(&inbox, notice_of_payload(1, 0)));
    assert(is_complete_after(&inbox, notice_of(NOTICE_IDLE, 0)));
    assert(!is_complete_after(&inbox, notice_of(NOTICE_OFFER, 1)));
    assert(notify(&inbox, notice_of(NOTICE_IDLE, 0)) & FOR_CONTROL);
}

static struct port_info named(struct port_info info, const char *device)
{
    strncpy(info.device, device, sizeof info.device - 1);
    return info;
}

static struct rail rail_of(const struct port_info *ours, const struct port_info *theirs)
{
    return (struct rail){pairing_port_id(ours), pairing_port_id(theirs)};
}

static union address host(uint32_t number, uint16_t port)
{
    return (union address){.v4 = {AF_INET, htons(port), {htonl(number)}, {0}}};
}

static void fabrics(void)
{
    struct port_info theirs[] = {named(infiniband("fe80::1"), "mlx5_0"), named(infiniband("fe80::2"), "mlx5_1")};
    struct port_info ours[] = {named(infiniband("fe80::3"), "mlx5_1"), named(infiniband("fe80::4"), "mlx5_0")};
    assert(chooses(theirs, ours, 2, 0, 1) && chooses(theirs, ours, 1, 1, 0));
    /* Names that merely differ do not put a port behind a worse one. */
    struct port_info mixed[] = {theirs[0], roce("::ffff:10.0.0.1")};
    struct port_info others[] = {roce("::ffff:10.0.0.2"), named(infiniband("fe80::5"), "ibp5s0")};
    assert(chooses(mixed, others, 2, 0, 1));

    /* Every rail gets its turn, and then the one that failed longest ago. */
    static const struct pairing turns[] = {{0, 1}, {1, 0}, {0, 0}, {1, 1}};
    for (unsigned i = 0; i < 2 * REMEMBERED_RAILS; i++) {
        struct pairing turn = turns[i % COUNT_OF(turns)];
        assert(chooses(theirs, ours, 2, turn.theirs, turn.ours));
        pairing_note_failure(&failed, rail_of(&ours[turn.ours], &theirs[turn.theirs]), 1 + i);
    }
    pairing_note_failure(&failed, rail_of(&ours[1], &theirs[0]), 100);
    pairing_forget_failures(&failed, 100);
    assert(chooses(theirs, ours, 2, 1, 0));
    pairing_forget_failures(&failed, 101);
    assert(chooses(theirs, ours, 2, 0, 1));

    union address killed = host(1, 80), healthy = host(2, 80);
    host_rail_failed(&killed, rail_of(&ours[0], &theirs[1]));
    assert(pairing_last_failure(host_failed_rails(&killed), &ours[0], NULL));
    assert(!pairing_last_failure(host_failed_rails(&killed), &ours[1], NULL));
    assert(!pairing_last_failure(host_failed_rails(&healthy), &ours[0], NULL));
}

static void processes(void)
{
    static struct directory directory;
    struct known_peer *asked[MAX_CANDIDATES], few = {host(1, 0), {.qpn = 7}, 1}, crowd = {host(2, 0), {.qpn = 0}, 1};
    directory_add(&directory, &few);
    for (crowd.ud.qpn = 1; crowd.ud.qpn <= 64; crowd.ud.qpn++) {
        assert(directory_add(&directory, &crowd)->ud.qpn == crowd.ud.qpn);
        assert(directory_candidates(&directory, &crowd.host, asked) ==
               (crowd.ud.qpn <= MAX_CANDIDATES ? crowd.ud.qpn : 0));
    }
    few.cookie = 2;
    directory_add(&directory, &few);
    assert(directory_candidates(&directory, &few.host, asked) == 1 && asked[0]->cookie == 2);
    directory_forget(asked[0]);
    assert(!directory_candidates(&directory, &few.host, asked));
}

static unsigned probes_in_minute(const union address *client, unsigned minute)
{
    unsigned count = 0;
    for (uint64_t now = minute * 60 * SECOND; now < (minute + 1) * 60 * SECOND; now += MILLISECOND)
        count += host_may_probe(client, now);
    return count;
}

static void probes(void)
{
    union address plain = host(1, 1000), same_host = host(1, 1002), other = host(2, 1000);
    assert(probes_in_minute(&plain, 0) == 12 && probes_in_minute(&same_host, 1) == 7);
    uint64_t now = 120 * SECOND;
    assert(!host_may_probe(&plain, now) && host_may_probe(&other, now));
    host_has_library(&plain);
    for (unsigned i = 0; i < 16; i++)
        assert(host_may_probe(&plain, now));
}

static struct rendezvous meeting_of(enum role role)
{
    union address ends[] = {{.v4 = {AF_INET, 1000, {1}, {0}}}, {.v4 = {AF_INET, 80, {2}, {0}}}};
    return (struct rendezvous){.role = role, .local = ends[role], .peer = ends[!role]};
}

static bool client_accepts(const struct keys *keys, const struct rendezvous *rendezvous, const struct terms *terms,
                           const uint8_t *proof)
{
    struct transcript transcript = transcript_of(rendezvous, terms, ROLE_SERVER, &(struct region){0});
    return transcript_is_proven(keys, &transcript, proof);
}

static void proofs(void)
{
    static const struct keys old = {1, {{1}}, "", ""}, new = {1, {{2}}, "", ""}, both = {2, {{2}, {1}}, "", ""};
    const struct rendezvous client = meeting_of(ROLE_CLIENT), server = meeting_of(ROLE_SERVER);
    const struct terms terms = {{1}, {2}, .names = {{17, 0, {3}}, {18, 0, {4}}}};
    uint8_t proof[PROOF_SIZE];
    assert(!hmac_load());
    struct transcript transcript = transcript_of(&server, &terms, ROLE_SERVER, &(struct region){0});
    transcript_prove(&old, &transcript, proof);
    assert(client_accepts(&old, &client, &terms, proof) && client_accepts(&both, &client, &terms, proof));
    assert(!client_accepts(&new, &client, &terms, proof));

    /* Sent back to its maker. */
    transcript = transcript_of(&server, &terms, ROLE_CLIENT, &(struct region){0});
    assert(!transcript_is_proven(&old, &transcript, proof));
    /* Replayed under another nonce, or relayed through other queue pairs. */
    for (size_t byte = 0; byte < offsetof(struct terms, peer_port); byte++) {
        struct terms other = terms;
        ((uint8_t *)&other)[byte] ^= 1;
        assert(!client_accepts(&old, &client, &other, proof));
    }
    /* Replayed for another connection. */
    struct rendezvous others[] = {client, client, client, client};
    others[0].local.v4.sin_port++;
    others[1].peer.v4.sin_port++;
    others[2].local.v4.sin_addr.s_addr++;
    others[3].peer.v4.sin_addr.s_addr++;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert(!client_accepts(&old, &others[i], &terms, proof));
}

struct sending {
    struct zcopy_choice choice;
    uint64_t peer, now;
};

/* Sends 2 GiB that take these times for each KiB, with a long pause now and then. Returns the time for a KiB. */
static double time_of_sending(struct sending *self, size_t size, uint64_t copied, uint64_t uncopied)
{
    const size_t total = (size_t)2 << 30;
    uint64_t busy = 0;
    for (size_t count = 1; count <= total / size; count++) {
        uint64_t time =
            size / 1024 * (zcopy_choose(&self->choice, self->peer, size, 256 << 10, self->now) ? uncopied : copied);
        busy += time;
        self->now += time + (count % 101 ? 0 : SECOND);
    }
    return (double)busy * 1024 / (double)total;
}

static bool begins_uncopied(uint64_t peer, size_t size)
{
    return zcopy_choose(&(struct zcopy_choice){0}, peer, size, 256 << 10, 0);
}

static void choice(void)
{
    for (size_t size = 64 << 10; size <= 8 << 20; size *= 2) {
        struct sending sending = {.peer = size};
        assert(time_of_sending(&sending, size, 100, 300) < 125 && !begins_uncopied(size, size));
        time_of_sending(&sending, size, 300, 100); /* it may be resting when the costs change */
        assert(time_of_sending(&sending, size, 300, 100) < 110 && begins_uncopied(size, size));
    }
    /* Sizes and peers are judged apart. */
    assert(!begins_uncopied(128 << 10, 64 << 10) && !begins_uncopied(1, 128 << 10) && begins_uncopied(1, 1 << 20));
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } tests[] = {{"obstacles", obstacles}, {"rails", rails},       {"lids", lids},     {"gids", gids},
                 {"ports", ports},         {"messages", messages}, {"proofs", proofs}, {"fabrics", fabrics},
                 {"processes", processes}, {"probes", probes},     {"idle", idle},     {"staging", staging},
                 {"shares", shares},       {"choice", choice}};
    for (size_t i = 0; argc == 2 && i < COUNT_OF(tests); i++) {
        if (!strcmp(argv[1], tests[i].name)) {
            tests[i].run();
            return 0;
        }
    }
    return 2;
}
