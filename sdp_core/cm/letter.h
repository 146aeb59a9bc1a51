/* What two ends tell each other through a connection manager. The TCP server's end dials, and the client's listens:
 *
 *     OFFER -->     <-- ANSWER (or REDIRECT, or REFUSAL)     CONFIRM -->
 *
 * Fields are little-endian. A manager may cut a letter short, so the fields that it needs most come first. */
#ifndef SDP_CM_LETTER_H
#define SDP_CM_LETTER_H

#include <stddef.h>
#include <stdint.h>

#include "sdp_core/reason.h"

enum { WIRE_MAGIC = 0x76504453 /* "SDPv" */, WIRE_VERSION = 2 };
enum { NONCE_SIZE = 16, MAX_PORTS = 8, MIN_RING_BITS = 17, MAX_RING_BITS = 22, MAX_LMC = 7, QPN_MASK = 0xffffff };

enum fabric { FABRIC_INFINIBAND, FABRIC_ROCE_V1, FABRIC_ROCE_V2, FABRIC_IWARP, FABRIC_COUNT };

/* One port of an adapter, as its peers see it. */
struct card {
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

enum letter_kind { LETTER_OFFER = 1, LETTER_ANSWER, LETTER_CONFIRM, LETTER_REDIRECT, LETTER_REFUSAL };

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
    REFUSAL_COUNT,
};

enum credential { CREDENTIAL_HOST, CREDENTIAL_KEY, CREDENTIAL_MISSING, CREDENTIAL_COUNT };

enum {
    WANTS_SENDS = 1, /* send notices to me as sends, not as immediate data */
    TAKES_LOANS = 2, /* zero-copy is on here */
};

/* Memory that the peer may write. */
struct region {
    uint64_t address;
    uint32_t key;
    uint32_t size;
};

struct letter {
    /* Every version begins so. */
    uint32_t magic;
    uint8_t version, kind, refusal, credential;
    uint16_t client_port, server_port;

    uint8_t managers; /* a bit for each that the sender allows */
    uint8_t better;   /* OFFER: those that the dialler would rather use */
    uint8_t ring_bits, flags;
    uint8_t dial_nonce[NONCE_SIZE]; /* names the conversation */
    uint32_t qpn;
    uint8_t mtu;
    uint8_t lmc; /* ANSWER: the offset from both base LIDs */
    uint8_t port_count;
    uint8_t chosen; /* ANSWER: which of the OFFER's ports */
    uint8_t answer_nonce[NONCE_SIZE];
    /* An OFFER through cma ends here. */

    struct region memory;
    uint64_t ticket;   /* ucm: shows that the dialler has been seen at the TCP peer's address */
    uint32_t datagram; /* ucm: the sender's datagram queue pair, on `contact` */
    uint32_t unused;
    struct card contact;
    /* A REDIRECT through cma ends here. */

    char host[64];
    struct card ports[MAX_PORTS];
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fields go on the wire as they lie in memory");
_Static_assert(sizeof(struct card) == 56 && sizeof(struct letter) == 656, "the wire format has changed");
_Static_assert(offsetof(struct letter, memory) == 56, "rdma_connect carries 56 bytes");
_Static_assert(offsetof(struct letter, host) <= 148, "rdma_reject carries 148 bytes");

/* Checks and copies a letter; what is cut off reads as zero. REASON_NO_PEER if it is none of ours. With REASON_VERSION
 * only the fields that every version shares are valid. */
enum reason letter_decode(struct letter *letter, const void *bytes, size_t size);

/* Makes a peer's card safe to use and to print. */
bool card_check(struct card *card);

/* The start of a reply to `letter`. */
struct letter letter_reply(const struct letter *letter, enum letter_kind kind);

enum reason reason_of_refusal(enum refusal refusal);

#endif
