/* libFuzzer's entry: any bytes as a rules file, in either grammar. */
#include <stdlib.h>
#include <string.h>

#include "common/input/text.h"
#include "conf/matcher.h"

static void check_finding(const char *finding)
{
    for (const unsigned char *at = (const unsigned char *)finding; *at; at++)
        if (*at < ' ')
            abort();
}

static const struct identity identity = {"python3", "blobstore", "node1"};

/* The sieves must find what a plain search finds. */
static void check_flow(const struct matcher *matcher, const struct flow *flow)
{
    const struct ruleset *ruleset = matcher->ruleset;
    const struct rule *first = NULL;

    for (unsigned i = 0; !first && i < ruleset->rule_count; i++)
        if (rule_fits_process(&ruleset->rules[i], &identity) && rule_fits_flow(&ruleset->rules[i], flow))
            first = &ruleset->rules[i];
    if (matcher_find(matcher, flow) != first)
        abort();
}

/* Tries the corners of each rule. */
static void check_matching(const struct ruleset *ruleset)
{
    struct matcher matcher;

    matcher_init(&matcher, ruleset, &identity);
    for (const struct rule *rule = ruleset->rules; rule && rule < ruleset->rules + ruleset->rule_count; rule++) {
        struct flow flow = {
            ROLE_CLIENT, true, 0, rule->address.address, rule->peer.address, rule->user ? rule->user->id : 0};
        if (rule->use < USE_TCP || rule->use > USE_SDP)
            abort();
        check_flow(&matcher, &flow);
        for (const struct port_range *ports = rule->ports; ports; ports = ports->next) {
            flow.port = ports->first;
            check_flow(&matcher, &flow);
            flow.port = ports->last;
            check_flow(&matcher, &flow);
        }
    }
    matcher_free(&matcher);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct report report = {.print = check_finding};
    struct ruleset ruleset;

    ruleset_init(&ruleset, &report);
    char *text = text_clean((const char *)data, size, &report);
    if (text)
        ruleset_parse(&ruleset, text, &report);
    if (!report.errors)
        check_matching(&ruleset);
    free(text);
    ruleset_free(&ruleset);
    return 0;
}
