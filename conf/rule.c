#include "conf/rule.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "common/input/text.h"

const char *const use_names[] = {"tcp", "both", "sdp", NULL};
const char *const role_names[] = {"client", "server", NULL};

const struct rule rule_for_everything = {
    .use = USE_UNSET, .role = ROLE_ANY, .move_after = SETTING_AUTO, .tunnel = TUNNEL_UNSET};

#define RULE(member) FIELD(struct rule, member)

const struct field rule_fields[] = {
    {RULE(use), parse_word, NULL, "tcp never moves; both moves if it can; sdp moves at once or resets. Required.",
     .words = use_names},
    {RULE(role), parse_word, NULL, "Which end this process is.", .words = role_names},
    {RULE(program), parse_name, .is_list = true,
     .help = "A glob on the base name of argv[0], or of the script that it runs; or a list of them."},
    {RULE(host), parse_name, .is_list = true,
     .help = "A glob on this host's name, with or without its domain; or a list of them."},
    {RULE(user), parse_user, .is_list = true,
     .help = "The effective user at connect or accept: a name in /etc/passwd, or a number; or a list of them."},
    {RULE(address), parse_subnet,
     .help = "The server end's address or subnet, in both roles. A prefix length or a netmask follows the slash."},
    {RULE(ports), parse_ports, .is_list = true,
     .help = "The server end's port, a range, or a list of them: [80, 443] or \"80,8000-8100\"."},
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

/* `most` is the number of bits in an address. */
static bool parse_prefix(char *text, uint32_t most, uint32_t *prefix, struct report *report)
{
    struct in6_addr mask = {0}, ones;

    if (!strpbrk(text, ".:"))
        return parse_number(&(struct field){"the prefix after /", .max = most}, text, prefix, report);
    bool is_address = inet_pton(most == 32 ? AF_INET : AF_INET6, text, &mask) == 1;
    *prefix = 0;
    for (unsigned word = 0; word < 4; word++)
        *prefix += (uint32_t)__builtin_popcount(mask.s6_addr32[word]);
    memset(&ones, 0xff, sizeof ones);
    ones = masked(ones, *prefix);
    return (is_address && IN6_ARE_ADDR_EQUAL(&mask, &ones)) ||
           report_error(report, "the netmask after / must be ones and then zeros, such as %s, not \"%.60s\"",
                        most == 32 ? "255.255.0.0" : "ffff:ffff::", text);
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
    if (prefix_text && !parse_prefix(text_trim(prefix_text), most, &prefix, report))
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

static bool parse_range(const struct field *field, char *text, void *value, struct report *report)
{
    uint64_t first = 0, last = UINT16_MAX;
    const char *rest = read_port(text, &first);

    if (rest && *rest == '-')
        rest = read_port(rest + 1, &last);
    else if (!strchr(text, '*'))
        last = first;
    if (!rest || *rest)
        return report_error(report,
                            "%s must be *, or ports and ranges between commas, such as 80,8000-8100, not \"%.60s\"",
                            field->name, text);
    if (first > UINT16_MAX || last > UINT16_MAX)
        return report_error(report, "%s \"%.60s\" is out of range: the highest port is 65535", field->name, text);
    if (first > last)
        return report_error(report, "%s \"%.60s\" runs backwards: put the lower port first", field->name, text);
    struct port_range *range = field_add_item(value, sizeof *range, report);
    if (range)
        *range = (struct port_range){range->next, (uint16_t)first, (uint16_t)last};
    return range;
}

bool parse_ports(const struct field *field, char *text, void *value, struct report *report)
{
    do
        if (!parse_range(field, text_trim(strsep(&text, ",")), value, report))
            return false;
    while (text && *text); /* a comma may end the list */
    return true;
}

bool parse_name(const struct field *field, char *text, void *value, struct report *report)
{
    size_t size = strlen(text) + 1;

    if (!*text)
        return report_error(report, "%s is empty", field->name);
    struct name *name = field_add_item(value, sizeof *name + size, report);
    if (name) {
        name->id = NO_USER;
        memcpy(name->text, text, size);
    }
    return name;
}

bool parse_user(const struct field *field, char *text, void *value, struct report *report)
{
    uint64_t id = NO_USER;
    bool is_number = !text[strspn(text, "0123456789")] && read_number(text, &id);

    if (strpbrk(text, "*?[,:\n") || *text == '-' || (is_number && id >= NO_USER))
        return report_error(report, "%s must be a name, a number, or a list such as [\"redis\", 1000], not \"%.60s\"",
                            field->name, text);
    if (!parse_name(field, text, value, report))
        return false;
    (*(struct name **)value)->id = (uid_t)id;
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

    *flow = (struct flow){.role = question->role, .user = NO_USER};
    flow->peer_known = split_address(question->peer, &flow->peer, &peer_port);
    return split_address(question->server, &flow->address, &flow->port);
}

static bool any_glob_fits(const struct name *glob, const char *text, int flags)
{
    while (glob && fnmatch(glob->text, text, flags) != 0)
        glob = glob->next;
    return glob;
}

static bool host_fits(const struct name *globs, const char *host)
{
    char short_name[64];

    snprintf(short_name, sizeof short_name, "%.*s", (int)strcspn(host, "."), host);
    return any_glob_fits(globs, host, FNM_CASEFOLD) || any_glob_fits(globs, short_name, FNM_CASEFOLD);
}

static bool program_fits(const struct name *globs, const struct identity *identity)
{
    return any_glob_fits(globs, identity->program, 0) ||
           (*identity->script && any_glob_fits(globs, identity->script, 0));
}

bool rule_fits_process(const struct rule *rule, const struct identity *identity)
{
    return (!rule->program || program_fits(rule->program, identity)) &&
           (!rule->host || host_fits(rule->host, identity->host));
}

static bool any_range_holds(const struct port_range *range, uint16_t port)
{
    while (range && (port < range->first || port > range->last))
        range = range->next;
    return range;
}

static bool any_user_is(const struct name *user, uid_t id)
{
    while (user && (user->id != id || id == NO_USER))
        user = user->next;
    return user;
}

static bool subnet_holds(const struct subnet *subnet, struct in6_addr address)
{
    address = masked(address, subnet->prefix);
    return IN6_ARE_ADDR_EQUAL(&address, &subnet->address);
}

bool rule_fits_flow(const struct rule *rule, const struct flow *flow)
{
    return (rule->role == ROLE_ANY || rule->role == (int)flow->role) &&
           (!rule->ports || any_range_holds(rule->ports, flow->port)) &&
           (!rule->user || any_user_is(rule->user, flow->user)) && subnet_holds(&rule->address, flow->address) &&
           (!rule->peer.prefix || (flow->peer_known && subnet_holds(&rule->peer, flow->peer)));
}
