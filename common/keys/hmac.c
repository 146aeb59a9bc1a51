#include "common/keys/hmac.h"

#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <nettle/version.h>
#include <stdio.h>
#include <string.h>

#include "common/loader/library.h"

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

_Static_assert(HMAC_SIZE == SHA256_DIGEST_SIZE, "a proof is a whole digest");

static struct {
    NETTLE_CALLS(LIBRARY_POINTER)
} nettle;

const char *hmac_load(void)
{
    static char failure[256];
    if (!nettle.nettle_memeql_sec && !*failure)
        snprintf(failure, sizeof failure, "%s",
                 library_open(NETTLE_SONAME, LIBRARY_SHARED_LIBC, NETTLE_CALLS(LIBRARY_NAME), &nettle) ?: "");
    return *failure ? failure : NULL;
}

static void sign(const uint8_t key[KEY_SIZE], const void *text, size_t size, uint8_t proof[HMAC_SIZE])
{
    struct hmac_sha256_ctx context;
    nettle.nettle_hmac_sha256_set_key(&context, KEY_SIZE, key);
    nettle.nettle_hmac_sha256_update(&context, size, text);
#if NETTLE_VERSION_MAJOR == 3
    nettle.nettle_hmac_sha256_digest(&context, HMAC_SIZE, proof);
#else
    nettle.nettle_hmac_sha256_digest(&context, proof);
#endif
    explicit_bzero(&context, sizeof context);
}

void hmac_prove(const struct keys *keys, const void *text, size_t size, uint8_t proof[HMAC_SIZE])
{
    sign(keys->key[0], text, size, proof);
}

bool hmac_is_proven(const struct keys *keys, const void *text, size_t size, const uint8_t proof[HMAC_SIZE])
{
    for (unsigned i = 0; i < keys->count; i++) {
        uint8_t expected[HMAC_SIZE];
        sign(keys->key[i], text, size, expected);
        if (nettle.nettle_memeql_sec(expected, proof, HMAC_SIZE))
            return true;
    }
    return false;
}
