/* Proof of holding a key: HMAC-SHA256, by Nettle. */
#ifndef SDP_COMMON_KEYS_HMAC_H
#define SDP_COMMON_KEYS_HMAC_H

#include <stdbool.h>
#include <stddef.h>

#include "common/keys/key.h"

enum { HMAC_SIZE = 32 };

/* NULL, or why there can be no proofs. */
const char *hmac_load(void);

void hmac_prove(const struct keys *keys, const void *text, size_t size, uint8_t proof[HMAC_SIZE]);
bool hmac_is_proven(const struct keys *keys, const void *text, size_t size, const uint8_t proof[HMAC_SIZE]);

#endif
