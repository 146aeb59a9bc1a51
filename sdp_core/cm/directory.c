#include "sdp_core/cm/directory.h"

#include "sdp_core/base/sys.h"

struct known_peer *directory_add(struct directory *directory, const struct known_peer *peer)
{
    struct known_peer *entry = directory->entries, *end = entry + least(directory->total, DIRECTORY_SIZE);
    while (entry < end && !(address_same_host(&entry->host, &peer->host) && ud_address_same(&entry->ud, &peer->ud)))
        entry++;
    if (entry == end)
        entry = &directory->entries[directory->total++ % DIRECTORY_SIZE];
    *entry = *peer;
    return entry;
}

void directory_forget(struct known_peer *entry)
{
    entry->host.any.sa_family = AF_UNSPEC;
}

unsigned directory_candidates(struct directory *directory, const union address *host,
                              struct known_peer *candidates[MAX_CANDIDATES])
{
    unsigned count = 0;
    for (unsigned i = 0; i < least(directory->total, DIRECTORY_SIZE); i++) {
        if (!address_same_host(&directory->entries[i].host, host))
            continue;
        if (count == MAX_CANDIDATES)
            return 0;
        candidates[count++] = &directory->entries[i];
    }
    return count;
}
