#include "cli/explain/explain.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/message.h"
#include "cli/print.h"
#include "conf/grammar.h"
#include "conf/matcher.h"

static struct flow parse_flow(const char *role, char *server, const char *peer)
{
    struct report report = {.source = "explain"};
    struct rule asked = rule_for_everything;

    if (!field_set(field_find(rule_fields, "role"), &asked, role, &report) ||
        !parse_endpoints(server, &asked, &report) ||
        (peer && !field_set(field_find(rule_fields, "peer"), &asked, peer, &report)))
        usage_error("%s", report.first_error);
    if (!asked.ports || asked.ports->next || asked.ports->first != asked.ports->last || strchr(server, '/') ||
        (peer && strchr(peer, '/')))
        usage_error("a connection has one address and one port, not a subnet or a range");
    if (asked.role == ROLE_CLIENT && !peer)
        asked.peer = asked.address;
    struct flow flow = {(enum role)asked.role, peer || asked.role == ROLE_CLIENT,
                        asked.ports->first,    asked.address.address,
                        asked.peer.address,    NO_USER};
    fields_free(rule_fields, &asked);
    return flow;
}

static uid_t parse_user_option(const char *text)
{
    const struct passwd *entry = getpwnam(text);
    uint64_t id = NO_USER;
    const char *end = read_number(text, &id);

    if (!entry && (!end || *end || id >= NO_USER))
        usage_error("\"%s\" is no user's name or number", text);
    return entry ? entry->pw_uid : (uid_t)id;
}

static void print_answer(const struct matcher *matcher, const struct rule *rule)
{
    struct decision decision = matcher_decide(matcher, rule);

    printf("%s %s", use_names[decision.use], rule ? "" : "no rule matches in ");
    print_escaped(matcher->ruleset->origin);
    if (rule && rule->line)
        printf(":%u", rule->line);
    if (rule && rule->use != (int)decision.use)
        fputs(" matches, but the program is outside the scope setting", stdout);
    for (unsigned i = 0; decision.use != USE_TCP && i < decision.transports.count; i++)
        printf("%s%s", i ? "," : " transports=", transport_names[decision.transports.items[i]]);
    if (decision.use != USE_TCP)
        printf(" move_after=%u trust=%s", decision.move_after, trust_names[decision.trust]);
    if (decision.use != USE_TCP && decision.tunnel == TUNNEL_BYPASS)
        printf(" tunnel=%s", tunnel_names[decision.tunnel]);
    putchar('\n');
}

static void explain_connections(const struct matcher *matcher, const struct subject *subject,
                                const struct held_connection *connections, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct held_connection *c = &connections[i];
        struct question question = {c->role, c->role == ROLE_SERVER ? &c->local.any : &c->peer.any, &c->peer.any};
        struct flow flow;
        flow_from(&question, &flow);
        flow.user = subject->user;
        printf("%s %s %s: ", role_names[c->role], address_text(&c->local).text, address_text(&c->peer).text);
        print_answer(matcher, matcher_find(matcher, &flow));
    }
    if (!count)
        puts("It has no TCP connection now. To ask about one, add client or server, and ADDRESS:PORT.");
}

/* Without a flow, for each of the connections. */
static int explain(const struct subject *subject, const struct flow *flow, const struct held_connection *connections,
                   size_t count)
{
    struct report report = {.print = print_finding};
    struct ruleset ruleset;
    struct matcher matcher;

    ruleset_load_under(&ruleset, subject->root.text, &report);
    if (!matcher_init(&matcher, &ruleset, &subject->identity))
        report_error(&report, "out of memory");
    if (report.errors)
        puts("tcp because the rules or the variables are broken");
    else if (flow)
        print_answer(&matcher, matcher_find(&matcher, flow));
    else
        explain_connections(&matcher, subject, connections, count);
    matcher_free(&matcher);
    ruleset_free(&ruleset);
    return report.errors ? EXIT_FAILURE : EXIT_SUCCESS;
}

int explain_command(int argc, char **argv)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'}, {"peer", required_argument, NULL, 'p'},
        {"host", required_argument, NULL, 'o'},   {"user", required_argument, NULL, 'u'},
        {"pid", required_argument, NULL, 'i'},    END_OF_OPTIONS};
    const char *peer = NULL, *host = NULL;
    uid_t user = NO_USER;
    pid_t pid = 0;
    bool has_config = false;

    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        has_config |= option == 'c';
        if (option == 'c')
            choose_rules_file(optarg);
        else if (option == 'p')
            peer = optarg;
        else if (option == 'o')
            host = optarg;
        else if (option == 'u')
            user = parse_user_option(optarg);
        else
            pid = pid_argument(optarg);
    }
    int count = argc - optind;
    if (!pid && count != 3)
        usage_error("expected a role, a program and ADDRESS:PORT, after any options");
    if (pid && count != 2 && (count || peer))
        usage_error("with --pid, expected a role and ADDRESS:PORT, or nothing more");

    struct flow flow = count ? parse_flow(argv[optind], argv[argc - 1], peer) : (struct flow){0};
    size_t held = 0;
    struct held_connection *connections =
        count ? NULL : connections_of_process(pid, &held); /* while we have the right */
    struct subject subject = pid ? subject_of_process(pid, has_config) : subject_of_command(argv[optind + 1]);
    subject.identity.host = host ?: subject.identity.host;
    flow.user = subject.user = user == NO_USER ? subject.user : user;
    int status = explain(&subject, count ? &flow : NULL, connections, held);
    free(connections);
    return status;
}
