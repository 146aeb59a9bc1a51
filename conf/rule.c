#include "conf/rule.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "common/input/text.h"

const char *const use_names[] = {"tcp", "both", "sdp", NULL};
const char *const role_names[] = {"client", "server", NULL};

const struct rule rule_for_everything = {
    .use = USE_UNSET, .role = ROLE_ANY, .ports = {0, UINT16_MAX}, .move_after = SETTING_AUTO, .tunnel = TUNNEL_UNSET};

#define RULE(member) FIELD(struct rule, member)

const struct field rule_fields[] = {
    {RULE(use), parse_word, NULL, "tcp never moves; both moves if it can; sdp moves at once or resets. Required.",
     .words = use_names},
    {RULE(role), parse_word, NULL, "Which end this process is.", .words = role_names},
    {RULE(program), parse_string, .help = "A glob on the base name of argv[0]."},
    {RULE(host), parse_string, .help = "A glob on this host's name, with or without its domain."},
    {RULE(address), parse_subnet, .help = "The server end's address or subnet, in both roles."},
    {RULE(ports), parse_ports, .help = "The server end's port, or a range such as \"1024-65535\"."},
    {RULE(peer), parse_subnet, .help = "The other end's address or subnet."},
    {RULE(move_after), parse_number, NULL, "Overrides the setting.", .max = INT32_MAX},
    {RULE(transports), parse_preference, NULL, "Overrides the setting.", .words = transport_names},
    {RULE(tunnel), parse_word, NULL, "Overrides the setting.", .words = tunnel_names},
    {0},
};

static struct in6_addr v4_mapped(struct in_addr address)
{
    struct in6_addr mapped = {.s6_addr = {[10] = 0xff, 0xff}};

    mapped.s6_addr32[3] = address.s_addr;
    return mapped;
}

static struct in6_addr masked(struct in6_addr address, unsigned prefix)
{
    for (unsigned word = 0; word < 4; word++) {
        unsigned kept = prefix > 32 * word ? prefix - 32 * word : 0;
        if (kept < 32)
            address.s6_addr32[word] &= htonl(~(UINT32_MAX >> kept));
    }
    return address;
}

bool parse_subnet(const struct field *field, char *text, void *value, struct report *report)
{
    char *prefix_text = text, *address_text = text_trim(strsep(&prefix_text, "/"));
    size_t length = strlen(address_text);
    struct in6_addr address = {0};
    struct in_addr v4;
    uint32_t most = 128;

    if (length > 2 && address_text[0] == '[' && address_text[length - 1] == ']') {
        address_text[length - 1] = '\0';
        address_text++;
    }
    if (inet_pton(AF_INET, address_text, &v4) == 1) {
        address = v4_mapped(v4);
        most = 32;
    } else if (inet_pton(AF_INET6, address_text, &address) != 1 && (strcmp(address_text, "*") != 0 || prefix_text)) {
        return report_error(report,
                            "%s must be * or a numeric IPv4 or IPv6 address, such as 10.1.0.0/16, not \"%.60s\"",
                            field->name, address_text);
    }

    bool wildcard = most == 32 ? v4.s_addr == INADDR_ANY : IN6_IS_ADDR_UNSPECIFIED(&address);
    uint32_t prefix = most;
    const struct field prefix_field = {"the prefix after /", .max = most};
    if (prefix_text && !parse_number(&prefix_field, text_trim(prefix_text), &prefix, report))
        return false;
    prefix = wildcard && !prefix_text ? 0 : prefix + 128 - most;
    *(struct subnet *)value = (struct subnet){masked(address, prefix), prefix};
    return true;
}

/* A star leaves `port` as it is. */
static const char *read_port(const char *text, uint64_t *port)
{
    text += strspn(text, " ");
    text = *text == '*' ? text + 1 : read_number(text, port);
    return text ? text + strspn(text, " ") : NULL;
}

bool parse_ports(const struct field *field, char *text, void *value, struct report *report)
{
    uint64_t first = 0, last = UINT16_MAX;
    const char *rest = read_port(text, &first);

    if (rest && *rest == '-')
        rest = read_port(rest + 1, &last);
    else if (!strchr(text, '*'))
        last = first;
    if (!rest || *rest)
        return report_error(report, "%s must be *, one port or one range such as 1024-65535, not \"%.60s\"",
                            field->name, text);
    if (first > UINT16_MAX || last > UINT16_MAX)
        return report_error(report, "%s \"%.60s\" is out of range: the highest port is 65535", field->name, text);
    if (first > last)
        return report_error(report, "%s \"%.60s\" runs backwards: put the lower port first", field->name, text);
    *(struct port_range *)value = (struct port_range){(uint16_t)first, (uint16_t)last};
    return true;
}

static bool split_address(const struct sockaddr *end, struct in6_addr *address, uint16_t *port)
{
    if (end && end->sa_family == AF_INET) {
        struct sockaddr_in v4;
        memcpy(&v4, end, sizeof v4);
        *address = v4_mapped(v4.sin_addr);
        *port = ntohs(v4.sin_port);
        return true;
    }
    if (end && end->sa_family == AF_INET6) {
        struct sockaddr_in6 v6;
        memcpy(&v6, end, offsetof(struct sockaddr_in6, sin6_scope_id)); /* the kernel accepts one without the scope */
        *address = v6.sin6_addr;
        *port = ntohs(v6.sin6_port);
        return true;
    }
    return false;
}

bool flow_from(const struct question *question, struct flow *flow)
{
    uint16_t peer_port;

    *flow = (struct flow){.role = question->role};
    flow->peer_known = split_address(question->peer, &flow->peer, &peer_port);
    return split_address(question->server, &flow->address, &flow->port);
}

static bool host_fits(const char *glob, const char *host)
{
    char short_name[64];

    snprintf(short_name, sizeof short_name, "%.*s", (int)strcspn(host, "."), host);
    return fnmatch(glob, host, FNM_CASEFOLD) == 0 || fnmatch(glob, short_name, FNM_CASEFOLD) == 0;
}

bool rule_fits_process(const struct rule *rule, const char *program, const char *host)
{
    return (!rule->program || fnmatch(rule->program, program, 0) == 0) && (!rule->host || host_fits(rule->host, host));
}

static bool subnet_holds(const struct subnet *subnet, struct in6_addr address)
{
    address = masked(address, subnet->prefix);
    return IN6_ARE_ADDR_EQUAL(&address, &subnet->address);
}

bool rule_fits_flow(const struct rule *rule, const struct flow *flow)
{
    return (rule->role == ROLE_ANY || rule->role == (int)flow->role) && flow->port >= rule->ports.first &&
           flow->port <= rule->ports.last && subnet_holds(&rule->address, flow->address) &&
           (!rule->peer.prefix || (flow->peer_known && subnet_holds(&rule->peer, flow->peer)));
}
