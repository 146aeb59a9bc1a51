/* A connection is boiled down to a key of 16 hexadecimal digits. A sieve holds, for each digit and each of its
 * values, the set of rules that allow it. Only the rules in every one of a key's sets are compared in full. */
#include "conf/matcher.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <stdlib.h>

enum { SIEVE_RULES = 64, KEY_DIGITS = 16, DIGIT_VALUES = 16 };

struct sieve {
    uint64_t allowed[KEY_DIGITS][DIGIT_VALUES];
};

/* The 32 bits in which addresses tend to differ: all of IPv4, and the site and subnet of IPv6. */
static unsigned telling_word(const struct in6_addr *address)
{
    return IN6_IS_ADDR_V4MAPPED(address) ? 3 : 1;
}

static uint32_t telling_bits(const struct in6_addr *address)
{
    return ntohl(address->s6_addr32[telling_word(address)]);
}

static uint32_t telling_mask(const struct subnet *subnet)
{
    unsigned before = 32 * telling_word(&subnet->address);
    unsigned fixed = subnet->prefix > before ? subnet->prefix - before : 0;

    /* A short IPv6 prefix of zeros holds the v4-mapped addresses too, and they are keyed by another word. */
    if (subnet->prefix < V4_MAPPED_BITS && !subnet->address.s6_addr32[0] && !subnet->address.s6_addr32[1])
        return 0;
    return fixed >= 32 ? UINT32_MAX : ~(UINT32_MAX >> fixed);
}

static uint64_t make_key(uint16_t port, uint32_t address, uint32_t peer)
{
    return port | (uint64_t)address << 16 | (uint64_t)(uint16_t)(peer >> 4) << 48;
}

static void admit(struct sieve *sieve, const struct rule *rule, const struct port_range *ports, uint64_t rule_bit)
{
    uint16_t port_mask = UINT16_MAX;

    while ((ports->first ^ ports->last) & port_mask)
        port_mask = (uint16_t)(port_mask << 1);
    uint64_t key = make_key(ports->first, telling_bits(&rule->address.address), telling_bits(&rule->peer.address));
    uint64_t mask = make_key(port_mask, telling_mask(&rule->address), telling_mask(&rule->peer));

    for (unsigned digit = 0; digit < KEY_DIGITS; digit++, key /= DIGIT_VALUES, mask /= DIGIT_VALUES)
        for (unsigned value = 0; value < DIGIT_VALUES; value++)
            if (((value ^ key) & mask) % DIGIT_VALUES == 0)
                sieve->allowed[digit][value] |= rule_bit;
}

bool is_mpi_launcher(const char *program)
{
    static const char *const launchers[] = {"mpirun", "mpirun.*", "mpiexec", "mpiexec.*", "oshrun", "orterun",
                                            "orted",  "prterun",  "prte",    "prted",     "prun",   "hydra_pmi_proxy"};

    for (size_t i = 0; i < COUNT_OF(launchers); i++)
        if (fnmatch(launchers[i], program, 0) == 0)
            return true;
    return false;
}

bool matcher_init(struct matcher *matcher, const struct ruleset *ruleset, const struct identity *identity)
{
    static const struct port_range every_port = {.last = UINT16_MAX};
    struct sieve *sieves = calloc(ruleset->rule_count / SIEVE_RULES + 1, sizeof *sieves);

    *matcher = (struct matcher){ruleset, sieves,
                                .is_launcher = is_mpi_launcher(identity->program) || is_mpi_launcher(identity->script)};
    matcher->has_move_after = ruleset_was_given(ruleset, "move_after");
    for (unsigned i = 0; sieves && i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        if (!rule_fits_process(rule, identity))
            continue;
        matcher->needs_user |= rule->user != NULL;
        matcher->needs_addresses |= rule->ports || rule->address.prefix || rule->peer.prefix;
        for (const struct port_range *ports = rule->ports ?: &every_port; ports; ports = ports->next)
            admit(&sieves[i / SIEVE_RULES], rule, ports, UINT64_C(1) << i % SIEVE_RULES);
    }
    return sieves;
}

void matcher_free(struct matcher *matcher)
{
    free(matcher->sieves);
}

static uint64_t sift(const struct sieve *sieve, uint64_t key)
{
    uint64_t candidates = UINT64_MAX;

    for (unsigned digit = 0; digit < KEY_DIGITS && candidates; digit++, key /= DIGIT_VALUES)
        candidates &= sieve->allowed[digit][key % DIGIT_VALUES];
    return candidates;
}

const struct rule *matcher_find(const struct matcher *matcher, const struct flow *flow)
{
    uint64_t key = make_key(flow->port, telling_bits(&flow->address), telling_bits(&flow->peer));

    for (unsigned first = 0; matcher->sieves && first < matcher->ruleset->rule_count; first += SIEVE_RULES) {
        for (uint64_t left = sift(&matcher->sieves[first / SIEVE_RULES], key); left; left &= left - 1) {
            const struct rule *rule = &matcher->ruleset->rules[first + (unsigned)__builtin_ctzll(left)];
            if (rule_fits_flow(rule, flow))
                return rule;
        }
    }
    return NULL;
}

struct decision matcher_decide(const struct matcher *matcher, const struct rule *rule)
{
    const struct settings *settings = &matcher->ruleset->settings;
    struct decision decision = {
        USE_TCP, settings->move_after, settings->transports, settings->trust, settings->tunnel, 0, false};

    if (!rule || settings->scope == (matcher->is_launcher ? SCOPE_MPI : SCOPE_LAUNCH))
        return decision;
    decision.use = (enum use)rule->use;
    decision.line = rule->line;
    if (rule->transports.count)
        decision.transports = rule->transports;
    if (rule->tunnel != TUNNEL_UNSET)
        decision.tunnel = (enum tunnel)rule->tunnel;
    /* A launch connection carries too few messages ever to prove busy. */
    if (matcher->is_launcher)
        decision.move_after = 0;
    if (rule->move_after != SETTING_AUTO)
        decision.move_after = rule->move_after;
    if (decision.use == USE_SDP)
        decision.move_after = 0;
    decision.adapts = decision.move_after && rule->move_after == SETTING_AUTO && !matcher->has_move_after;
    return decision;
}
