/* A server that upgrades itself runs its own file again, and leaves its listeners open. nginx also clears the
 * environment, which would leave the new server without the library. */
#ifndef SDP_PRELOAD_UPGRADE_H
#define SDP_PRELOAD_UPGRADE_H

#include <stddef.h>

struct upgrade {
    char **environment; /* NULL, or the given one with the library and its settings put back */
    size_t size;
};

/* Before execve with these arguments. Keeps errno, as does the second, which is for when that has failed. */
struct upgrade upgrade_prepare(const char *path, char *const environment[]);
void upgrade_discard(struct upgrade upgrade);

#endif
