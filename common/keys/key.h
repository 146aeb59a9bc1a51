/* The keys that hosts share. A key file has one key a line, in hexadecimal: the current one, then maybe a second. */
#ifndef SDP_COMMON_KEYS_KEY_H
#define SDP_COMMON_KEYS_KEY_H

#include <limits.h>
#include <stdint.h>

#include "common/input/report.h"

#define SYSTEM_KEY_FILE "/etc/libsdp.key"

/* A variable, because an old-style rules file cannot set `trust`. */
#define NO_KEY_REMEDY "run `sdp keygen` and give both hosts that file, or set LIBSDP_TRUST=hosts at both ends"

enum { KEY_SIZE = 32, KEYS_MAX = 2 };

enum key_status {
    KEY_LOADED,
    KEY_MISSING,
    KEY_UNSAFE,  /* others can write it, or can read a personal one */
    KEY_INVALID, /* unreadable, or no key file */
};

struct keys {
    unsigned count;
    uint8_t key[KEYS_MAX][KEY_SIZE]; /* prove with key[0]; accept a proof by any */
    char path[PATH_MAX];
    char remedy[REPORT_SIZE]; /* unless loaded: the file, what is wrong, and what to do */
};

/* `key_file` is the setting; NULL looks in the default places. Reads the file at each call, logs nothing,
 * keeps errno, and allocates for a moment. */
enum key_status keys_load(const char *key_file, struct keys *keys);

/* ~/.config/libsdp/key; false without $HOME. */
bool key_personal_path(char path[PATH_MAX]);

#endif
