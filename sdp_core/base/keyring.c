#include "sdp_core/base/keyring.h"

#include <stdio.h>
#include <string.h>

#include "conf/conf.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/service.h"

struct keys keyring;
unsigned keyring_generation;
static uint64_t fresh_until;

bool keyring_is_fresh(void)
{
    return clock_now() < fresh_until;
}

bool keyring_load(void)
{
    if (keyring_is_fresh())
        return keyring.count;
    uint8_t before[sizeof keyring.key];
    unsigned count_before = keyring.count;
    memcpy(before, keyring.key, sizeof before);
    fresh_until = clock_now() + SECOND;
    service_may_open(true);
    const char *failure = keys_load(conf_settings()->key_file, &keyring) == KEY_LOADED ? hmac_load() : NULL;
    if (failure) {
        snprintf(keyring.remedy, sizeof keyring.remedy, "proving a key needs Nettle: %s", failure);
        keyring.count = 0;
    }
    if (!keyring.count || keyring.count != count_before || memcmp(before, keyring.key, sizeof before) != 0)
        keyring_generation++;
    explicit_bzero(before, sizeof before);
    return keyring.count;
}

void keyring_forget(void)
{
    explicit_bzero(keyring.key, sizeof keyring.key);
    keyring.count = 0;
    fresh_until = 0;
}
