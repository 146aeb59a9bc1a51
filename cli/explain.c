#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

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
    if (asked.ports.first != asked.ports.last || strchr(server, '/') || (peer && strchr(peer, '/')))
        usage_error("a connection has one address and one port, not a subnet or a range");
    if (asked.role == ROLE_CLIENT && !peer)
        asked.peer = asked.address;
    return (struct flow){(enum role)asked.role, peer || asked.role == ROLE_CLIENT, asked.ports.first,
                         asked.address.address, asked.peer.address};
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

static int explain(const char *program, const char *host, const struct flow *flow)
{
    struct report report = {.print = print_finding};
    struct ruleset ruleset;
    struct matcher matcher;

    ruleset_load(&ruleset, &report);
    if (!matcher_init(&matcher, &ruleset, program, host))
        report_error(&report, "out of memory");
    if (report.errors)
        puts("tcp because the rules or the variables are broken");
    else
        print_answer(&matcher, matcher_find(&matcher, flow));
    matcher_free(&matcher);
    ruleset_free(&ruleset);
    return report.errors ? EXIT_FAILURE : EXIT_SUCCESS;
}

int explain_command(int argc, char **argv)
{
    static const struct option options[] = {{"config", required_argument, NULL, 'c'},
                                            {"peer", required_argument, NULL, 'p'},
                                            {"host", required_argument, NULL, 'o'},
                                            END_OF_OPTIONS};
    struct utsname machine;
    const char *peer = NULL, *host = machine.nodename;

    uname(&machine);
    for (int option; (option = next_option(argc, argv, options)) != -1;) {
        if (option == 'c')
            choose_rules_file(optarg);
        else if (option == 'p')
            peer = optarg;
        else
            host = optarg;
    }
    if (argc - optind != 3)
        usage_error("expected a role, a program and ADDRESS:PORT, after any options");
    struct flow flow = parse_flow(argv[optind], argv[optind + 2], peer);
    return explain(basename(argv[optind + 1]), host, &flow);
}
