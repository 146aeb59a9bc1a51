#include "sdp_core/verbs/transcript.h"

_Static_assert((int)PROOF_SIZE == HMAC_SIZE, "a proof is a whole digest");

static struct transcript_end describe_end(const union address *address, const struct queue_pair_name *name)
{
    struct transcript_end end = {.family = address->any.sa_family, .port = address_port(address), .queue_pair = *name};
    if (end.family == AF_INET)
        memcpy(end.address, &address->v4.sin_addr, sizeof address->v4.sin_addr);
    else
        memcpy(end.address, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
    return end;
}

struct transcript transcript_of(const struct rendezvous *rendezvous, const struct terms *terms, enum role prover,
                                const struct region *memory)
{
    struct transcript transcript = {WIRE_MAGIC, WIRE_VERSION, (uint16_t)prover, .memory = *memory};
    memcpy(transcript.request_nonce, terms->request_nonce, NONCE_SIZE);
    memcpy(transcript.reply_nonce, terms->reply_nonce, NONCE_SIZE);
    transcript.ends[rendezvous->role] = describe_end(&rendezvous->local, &terms->names[rendezvous->role]);
    transcript.ends[!rendezvous->role] = describe_end(&rendezvous->peer, &terms->names[!rendezvous->role]);
    return transcript;
}

void transcript_prove(const struct keys *keys, const struct transcript *transcript, uint8_t proof[PROOF_SIZE])
{
    hmac_prove(keys, transcript, sizeof *transcript, proof);
}

bool transcript_is_proven(const struct keys *keys, const struct transcript *transcript, const uint8_t proof[PROOF_SIZE])
{
    return hmac_is_proven(keys, transcript, sizeof *transcript, proof);
}
