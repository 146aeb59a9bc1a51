/* What two ends tell each other through a connection manager. The TCP server's end connects, and the client's listens:
 *
 *     REQUEST -->     <-- REPLY (or REDIRECT, or REFUSAL)     CONFIRM -->
 *
 * Fields are little-endian. A manager may cut a CM message short, so the fields that it needs most come first. */
#ifndef SDP_CM_MESSAGE_H
#define SDP_CM_MESSAGE_H

#include <stddef.h>
#include <stdint.h>

#include "sdp_core/base/reason.h"

enum { WIRE_MAGIC = 0x76504453 /* "SDPv" */, WIRE_VERSION = 3 };
enum { NONCE_SIZE = 16, MAX_PORTS = 8, MIN_RING_BITS = 17, MAX_RING_BITS = 22, MAX_LMC = 7, QPN_MASK = 0xffffff };

enum fabric { FABRIC_INFINIBAND, FABRIC_ROCE_V1, FABRIC_ROCE_V2, FABRIC_IWARP, FABRIC_COUNT };

/* One port of an adapter, as its peers see it. */
struct port_info {
    uint8_t gid[16]; /* on InfiniBand the first half is the subnet */
    uint16_t lid;
    uint16_t partition;
    uint8_t fabric;
    uint8_t mtu; /* enum ibv_mtu */
    uint8_t lmc;
    uint8_t number;
    uint32_t vendor, part;
    uint16_t inline_size, queue_depth;
    char device[20];
};

enum cm_message_kind { CM_REQUEST = 1, CM_REPLY, CM_CONFIRM, CM_REDIRECT, CM_REFUSAL };

/* Why an end will not go on. Unlike `enum reason`, these numbers never change. */
enum refusal {
    REFUSAL_NONE,
    REFUSAL_NOT_HERE, /* no such connection is waiting to move */
    REFUSAL_VERSION,
    REFUSAL_NO_MANAGER,
    REFUSAL_PORTS_DIFFER,
    REFUSAL_RESOURCES,
    REFUSAL_NO_KEY,
    REFUSAL_WRONG_KEY,
    REFUSAL_TRUST_DIFFERS,
    REFUSAL_DECLINED, /* for a reason of this end's alone. By scm only; the connector sends it in place of a REQUEST */
    REFUSAL_COUNT,
};

enum credential { CREDENTIAL_HOST, CREDENTIAL_KEY, CREDENTIAL_MISSING, CREDENTIAL_COUNT };

enum {
    WANTS_SENDS = 1,   /* send notices to me as sends, not as immediate data */
    ACCEPTS_ZCOPY = 2, /* zero-copy is on here */
};

/* Memory that the peer may write. */
struct region {
    uint64_t address;
    uint32_t key;
    uint32_t size;
};

struct cm_message {
    /* Every version begins so. */
    uint32_t magic;
    uint8_t version, kind, refusal, credential;
    uint16_t client_port, server_port;

    uint8_t managers; /* a bit for each that the sender allows */
    uint8_t better;   /* REQUEST: those that the connector would rather use */
    uint8_t ring_bits, flags;
    uint8_t request_nonce[NONCE_SIZE]; /* names the handshake */
    uint32_t qpn;
    uint8_t mtu;
    uint8_t lmc; /* REPLY: the offset from both base LIDs */
    uint8_t port_count;
    uint8_t chosen; /* REPLY: which of the REQUEST's ports */
    uint8_t reply_nonce[NONCE_SIZE];
    /* A REQUEST through cma ends here. */

    struct region memory;
    uint64_t cookie;   /* ucm: shows that the connector has been seen at the TCP peer's address */
    uint32_t datagram; /* ucm: the sender's datagram queue pair, on the port `ud` */
    uint8_t fallback;  /* REQUEST: managers that route, which the connector will try if the ports differ */
    uint8_t unused;
    uint16_t cma_port; /* REDIRECT: where cma listens; 0 stands for the usual port */
    struct port_info ud;
    /* A REDIRECT through cma ends here. */

    union {
        char host[64];
        char reason[64]; /* with REFUSAL_DECLINED: its code */
    };
    struct port_info ports[MAX_PORTS];
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fields go on the wire as they lie in memory");
_Static_assert(sizeof(struct port_info) == 56 && sizeof(struct cm_message) == 656, "the wire format has changed");
_Static_assert(offsetof(struct cm_message, memory) == 56, "rdma_connect carries 56 bytes");
_Static_assert(offsetof(struct cm_message, host) <= 148, "rdma_reject carries 148 bytes");

/* Checks and copies a CM message; what is cut off reads as zero. REASON_NO_PEER if it is none of ours. With
 * REASON_VERSION only the fields that every version shares are valid. */
enum reason cm_message_decode(struct cm_message *message, const void *bytes, size_t size);

/* Makes a peer's port info safe to use and to print. */
bool port_info_check(struct port_info *info);

/* The start of a reply to `message`. */
struct cm_message cm_message_in_reply(const struct cm_message *message, enum cm_message_kind kind);

enum reason reason_of_refusal(enum refusal refusal);

#endif
