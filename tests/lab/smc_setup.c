/* Readies the kernel's SMC-R on this host: pairs an interface with an RDMA device, and names the peers' group. */
#include <linux/smc.h>
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <stdio.h>
#include <stdlib.h>

static void check(int result, const char *step)
{
    if (result >= 0 || result == -NLE_EXIST)
        return;
    fprintf(stderr, "smc_setup: %s: %s\n", step, nl_geterror(result));
    exit(1);
}

static struct nl_msg *request(struct nl_sock *netlink, const char *family_name, uint8_t command)
{
    int family = genl_ctrl_resolve(netlink, family_name);
    struct nl_msg *message = nlmsg_alloc();

    check(family, family_name);
    genlmsg_put(message, NL_AUTO_PORT, NL_AUTO_SEQ, family, 0, 0, command, 1);
    return message;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: smc_setup INTERFACE DEVICE\n", stderr);
        return 2;
    }
    struct nl_sock *netlink = nl_socket_alloc();
    check(genl_connect(netlink), "netlink");

    struct nl_msg *message = request(netlink, SMCR_GENL_FAMILY_NAME, SMC_PNETID_ADD);
    nla_put_string(message, SMC_PNETID_NAME, "LAB");
    nla_put_string(message, SMC_PNETID_ETHNAME, argv[1]);
    nla_put_string(message, SMC_PNETID_IBNAME, argv[2]);
    nla_put_u8(message, SMC_PNETID_IBPORT, 1);
    check(nl_send_sync(netlink, message), "pairing the devices");

    char group[SMC_MAX_EID_LEN + 1];
    snprintf(group, sizeof(group), "%-*s", SMC_MAX_EID_LEN, "LAB");
    message = request(netlink, SMC_GENL_FAMILY_NAME, SMC_NETLINK_ADD_UEID);
    nla_put_string(message, SMC_NLA_EID_TABLE_ENTRY, group);
    check(nl_send_sync(netlink, message), "naming the group");
    return 0;
}
