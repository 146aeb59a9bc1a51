#include "sdp_core/verbs/hosts.h"

#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"

#define AVOID_TIME (30 * SECOND)
#define FIRST_PROBE_PAUSE (32 * MILLISECOND)
#define LAST_PROBE_PAUSE (8 * SECOND)

enum { HOST_BITS = 8, MAX_DOUBLINGS = 4, FREE_PROBES = 16 };

static struct host {
    union address address;
    uint64_t silent_until[MANAGER_COUNT];
    uint8_t doublings[MANAGER_COUNT];
    uint64_t next_probe, probe_pause;
    unsigned free_probes; /* so that a burst of connections need not take turns */
    struct failed_rails failed;
    bool mismatch_logged;
} hosts[1 << HOST_BITS];

static struct host *host_at(const union address *address)
{
    uint32_t tail =
        address->any.sa_family == AF_INET ? address->v4.sin_addr.s_addr : address->v6.sin6_addr.s6_addr32[3];
    struct host *host = &hosts[ntohl(tail) * UINT32_C(0x9e3779b9) >> (32 - HOST_BITS)];
    if (!address_same_host(&host->address, address))
        *host = (struct host){.address = *address};
    return host;
}

void host_was_silent(const union address *address, enum manager manager)
{
    struct host *host = host_at(address);
    uint64_t now = clock_now();
    if (now < host->silent_until[manager])
        return;
    host->silent_until[manager] = now + (SECOND / 2 << host->doublings[manager]);
    if (host->doublings[manager] < MAX_DOUBLINGS)
        host->doublings[manager]++;
}

void host_answered(const union address *address, enum manager manager)
{
    struct host *host = host_at(address);
    host->silent_until[manager] = host->doublings[manager] = 0;
}

unsigned host_silences(const union address *address)
{
    const struct host *host = host_at(address);
    uint64_t now = clock_now();
    unsigned silences = 0;
    for (unsigned manager = 0; manager < MANAGER_COUNT; manager++)
        silences |= (unsigned)(now < host->silent_until[manager]) << manager;
    return silences;
}

bool host_may_probe(const union address *address, uint64_t now)
{
    struct host *host = host_at(address);
    if (host->free_probes) {
        host->free_probes--;
        return true;
    }
    if (now < host->next_probe)
        return false;
    host->probe_pause = least(most(4 * host->probe_pause, FIRST_PROBE_PAUSE), LAST_PROBE_PAUSE);
    host->next_probe = now + host->probe_pause;
    return true;
}

void host_has_library(const union address *address)
{
    struct host *host = host_at(address);
    host->next_probe = host->probe_pause = 0;
    host->free_probes = FREE_PROBES;
}

void host_rail_failed(const union address *address, struct rail rail)
{
    pairing_note_failure(&host_at(address)->failed, rail, clock_now());
}

const struct failed_rails *host_failed_rails(const union address *address)
{
    struct failed_rails *failed = &host_at(address)->failed;
    pairing_forget_failures(failed, clock_left(clock_now(), AVOID_TIME));
    return failed;
}

bool host_first_mismatch(const union address *address)
{
    struct host *host = host_at(address);
    bool first = !host->mismatch_logged;
    host->mismatch_logged = true;
    return first;
}
