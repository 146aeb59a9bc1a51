/* Each end proves that it holds the key by an HMAC over all that names the two ends of this one handshake. */
#ifndef SDP_VERBS_TRANSCRIPT_H
#define SDP_VERBS_TRANSCRIPT_H

#include "common/keys/hmac.h"
#include "sdp_core/verbs/queue_pair.h"

struct transcript {
    uint32_t magic;
    uint16_t version;
    uint16_t prover; /* enum role, so that a proof cannot be sent back */
    uint8_t request_nonce[NONCE_SIZE], reply_nonce[NONCE_SIZE];
    struct transcript_end {
        uint8_t address[16];
        uint16_t family, port;
        struct queue_pair_name queue_pair;
    } ends[2];
    struct region memory; /* the prover's */
};

_Static_assert(sizeof(struct transcript) == 144, "the wire format has changed");

struct transcript transcript_of(const struct rendezvous *rendezvous, const struct terms *terms, enum role prover,
                                const struct region *memory);

/* After hmac_load. */
void transcript_prove(const struct keys *keys, const struct transcript *transcript, uint8_t proof[PROOF_SIZE]);
bool transcript_is_proven(const struct keys *keys, const struct transcript *transcript,
                          const uint8_t proof[PROOF_SIZE]);

#endif
