#include "sdp_core/verbs/transcript.h"

#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <nettle/version.h>

/* The structs differ between versions, so only the one that these headers describe will do. */
#if NETTLE_VERSION_MAJOR == 4
#define NETTLE_SONAME "libnettle.so.9"
#elif NETTLE_VERSION_MAJOR != 3
#error "libsdp needs Nettle 3 or 4"
#elif NETTLE_VERSION_MINOR >= 6
#define NETTLE_SONAME "libnettle.so.8"
#elif NETTLE_VERSION_MINOR == 5
#define NETTLE_SONAME "libnettle.so.7"
#else
#define NETTLE_SONAME "libnettle.so.6"
#endif

#define NETTLE_CALLS(X) \
    X(nettle_hmac_sha256_set_key) X(nettle_hmac_sha256_update) X(nettle_hmac_sha256_digest) X(nettle_memeql_sec)

_Static_assert(PROOF_SIZE == SHA256_DIGEST_SIZE, "a proof is a whole digest");

static struct {
    NETTLE_CALLS(LIBRARY_POINTER)
} nettle;

const char *transcript_load_hmac(void)
{
    if (nettle.nettle_memeql_sec)
        return NULL;
    return library_open(NETTLE_SONAME, LIBRARY_SHARED_LIBC, NETTLE_CALLS(LIBRARY_NAME), &nettle);
}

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

static void sign(const uint8_t key[KEY_SIZE], const struct transcript *transcript, uint8_t proof[PROOF_SIZE])
{
    struct hmac_sha256_ctx context;
    nettle.nettle_hmac_sha256_set_key(&context, KEY_SIZE, key);
    nettle.nettle_hmac_sha256_update(&context, sizeof *transcript, (const uint8_t *)transcript);
#if NETTLE_VERSION_MAJOR == 3
    nettle.nettle_hmac_sha256_digest(&context, PROOF_SIZE, proof);
#else
    nettle.nettle_hmac_sha256_digest(&context, proof);
#endif
    explicit_bzero(&context, sizeof context);
}

void transcript_prove(const struct keys *keys, const struct transcript *transcript, uint8_t proof[PROOF_SIZE])
{
    sign(keys->key[0], transcript, proof);
}

bool transcript_is_proven(const struct keys *keys, const struct transcript *transcript, const uint8_t proof[PROOF_SIZE])
{
    for (unsigned i = 0; i < keys->count; i++) {
        uint8_t expected[PROOF_SIZE];
        sign(keys->key[i], transcript, expected);
        if (nettle.nettle_memeql_sec(expected, proof, PROOF_SIZE))
            return true;
    }
    return false;
}
