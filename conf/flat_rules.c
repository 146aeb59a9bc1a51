#include "conf/flat_rules.h"

uint64_t flat_rules_checksum(const struct flat_rules *rules)
{
    const uint8_t *end =
        (const uint8_t *)(rules->rules + (rules->count < MOST_FLAT_RULES ? rules->count : MOST_FLAT_RULES));
    uint64_t sum = UINT64_C(0xcbf29ce484222325); /* FNV-1a */

    for (const uint8_t *byte = (const uint8_t *)rules + sizeof rules->checksum; byte < end; byte++)
        sum = (sum ^ *byte) * UINT64_C(0x100000001b3);
    return sum;
}

bool flat_rules_go_by_role(const struct flat_rules *rules)
{
    for (const struct flat_rule *flat = rules->rules; flat < rules->rules + rules->count; flat++)
        if (flat->first_port || flat->last_port != UINT16_MAX || flat->user != NO_USER || flat->address.prefix ||
            flat->peer.prefix)
            return false;
    return true;
}

struct decision flat_rules_decide(const struct flat_rules *rules, const struct flow *flow)
{
    for (const struct flat_rule *flat = rules->rules; flat < rules->rules + rules->count; flat++) {
        struct port_range ports = {.first = flat->first_port, .last = flat->last_port};
        struct rule rule = {.role = flat->role, .address = flat->address, .peer = flat->peer, .ports = &ports};
        if ((flat->user == NO_USER || flat->user == flow->user) && rule_fits_flow(&rule, flow))
            return flat->decision;
    }
    return (struct decision){.use = USE_TCP};
}
