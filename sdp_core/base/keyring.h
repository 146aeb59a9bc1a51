/* The keys of this process. Under the control lock. */
#ifndef SDP_BASE_KEYRING_H
#define SDP_BASE_KEYRING_H

#include <stdbool.h>

#include "common/keys/hmac.h"

/* `count` is 0 unless proofs can be made; `remedy` then says why. */
extern struct keys keyring;
/* Rises whenever keyring_load finds other keys than it had, or none. */
extern unsigned keyring_generation;

/* On the service thread. It reads the file again now and then, so that a key can be added or rotated under a running
 * program. False without a usable key. */
bool keyring_load(void);
/* On any thread: whether keyring_load would do without reading. */
bool keyring_is_fresh(void);

/* The program has given up privileges, and perhaps the right to read the key. */
void keyring_forget(void);

#endif
