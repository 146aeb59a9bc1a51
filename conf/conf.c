#include "conf/conf.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/input/environment.h"
#include "common/loader/spare_stack.h"
#include "common/log/log.h"
#include "conf/flat_rules.h"
#include "conf/matcher.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static _Atomic bool loaded;
static _Thread_local bool loading;

/* Written before `loaded`, and then only by conf_replace_rules. */
static struct ruleset ruleset;
static struct matcher matcher;
static struct decision for_sdp_family = {.use = USE_SDP}, by_role[2];
static struct utsname machine;
static _Atomic bool broken, names_kernel_family;

static const struct flat_rules *_Atomic replacement;
static bool role_decides;

static bool has_kernel_family(struct preference transports)
{
    for (unsigned i = 0; i < transports.count; i++)
        if (transport_is_kernel_family(transports.items[i]))
            return true;
    return false;
}

static bool rules_name_kernel_family(void)
{
    for (unsigned i = 0; i < ruleset.rule_count; i++)
        if (has_kernel_family(matcher_decide(&matcher, &ruleset.rules[i]).transports))
            return true;
    return false;
}

static void load(void)
{
    static struct report report;

    uname(&machine);
    ruleset_load(&ruleset, &report);
    if (!matcher_init(&matcher, &ruleset,
                      &(struct identity){environment_program(), environment_script(), machine.nodename}))
        report_error(&report, "out of memory");
    broken = report.errors;
    role_decides = !matcher.needs_addresses && !matcher.needs_user;
    names_kernel_family = rules_name_kernel_family();
    for (enum role role = ROLE_CLIENT; role <= ROLE_SERVER; role++)
        by_role[role] = matcher_decide(&matcher, matcher_find(&matcher, &(struct flow){.role = role}));
    for_sdp_family.trust = ruleset.settings.trust;
    for_sdp_family.tunnel = ruleset.settings.tunnel;
    ruleset_old_transports(&ruleset, &for_sdp_family.transports);
    log_configure(ruleset.settings.log_level, ruleset.settings.log_destination);
    if (*report.first_warning)
        log_line(LOG_AT_WARNING, "%s", report.first_warning);
    if (broken)
        log_line(LOG_AT_ERROR, "%s; every connection stays on TCP", report.first_error);
    loaded = true;
}

static void load_on_spare_stack(void)
{
    call_on_spare_stack(load);
}

/* Returns false to a call that comes back here from the loading itself. */
static bool ensure_loaded(void)
{
    if (loaded || loading)
        return loaded;

    int saved_errno = errno, cancel_state;
    sigset_t all, before;
    /* A handler that connects, or jumps out, would leave `once` taken for ever. */
    sigfillset(&all);
    sigdelset(&all, SIGSYS);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    loading = true;
    pthread_once(&once, load_on_spare_stack);
    loading = false;
    pthread_setcancelstate(cancel_state, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = saved_errno;
    return true;
}

const struct settings *conf_settings(void)
{
    ensure_loaded();
    return &ruleset.settings;
}

bool conf_is_broken(void)
{
    return ensure_loaded() && broken;
}

static void log_rules_tried(const struct rule *match)
{
    for (unsigned i = 0; i < ruleset.rule_count && &ruleset.rules[i] != match; i++)
        log_line(LOG_AT_RULE_TRIED, "%s:%u: does not match", ruleset.origin, ruleset.rules[i].line);
}

static struct decision decide_by_replacement(const struct flat_rules *rules, const struct flow *flow)
{
    struct decision decision = flat_rules_decide(rules, flow);

    log_line(LOG_AT_RULE_MATCHED, "line %u of the reloaded rules decides for the %s of port %u: use %s", decision.line,
             role_names[flow->role], flow->port, use_names[decision.use]);
    return decision;
}

void conf_replace_rules(const struct flat_rules *rules)
{
    ensure_loaded();
    replacement = rules;
    broken = false;
    role_decides = flat_rules_go_by_role(rules);
    for (unsigned i = 0; i < rules->count; i++)
        names_kernel_family |= has_kernel_family(rules->rules[i].decision.transports);
    for (enum role role = ROLE_CLIENT; role <= ROLE_SERVER; role++)
        by_role[role] = flat_rules_decide(rules, &(struct flow){.role = role});
    log_set_level(rules->log_level);
}

struct decision conf_decide(const struct question *question)
{
    struct flow flow;

    if (!ensure_loaded())
        return (struct decision){.use = USE_TCP};

    bool is_internet = flow_from(question, &flow);
    const struct flat_rules *flat = replacement;
    if (matcher.needs_user || flat)
        flow.user = geteuid();
    if (flat && is_internet)
        return decide_by_replacement(flat, &flow);
    const struct rule *rule = is_internet ? matcher_find(&matcher, &flow) : NULL;
    struct decision decision = matcher_decide(&matcher, rule);
    if (log_wanted(LOG_AT_RULE_TRIED))
        log_rules_tried(rule);
    if (rule)
        log_line(LOG_AT_RULE_MATCHED, "%s:%u: matches the %s of port %u: use %s", ruleset.origin, rule->line,
                 role_names[flow.role], flow.port, use_names[decision.use]);
    else
        log_line(LOG_AT_RULE_MATCHED, "no rule matches the %s of port %u: use tcp", role_names[flow.role], flow.port);
    return decision;
}

const struct decision *conf_decide_by_role(enum role role)
{
    bool needs_more = !ensure_loaded() || !role_decides || log_wanted(LOG_AT_CONNECTION);
    return needs_more ? NULL : &by_role[role];
}

struct decision conf_decide_for_sdp_family(void)
{
    ensure_loaded();
    return for_sdp_family;
}

bool conf_names_kernel_family(void)
{
    return ensure_loaded() && names_kernel_family;
}

bool conf_allows_shm(void)
{
    if (replacement)
        return true;
    for (unsigned i = 0; ensure_loaded() && !broken && i < ruleset.rule_count; i++) {
        struct decision decision = matcher_decide(&matcher, &ruleset.rules[i]);
        for (unsigned k = 0; decision.use != USE_TCP && k < decision.transports.count; k++)
            if (decision.transports.items[k] == TRANSPORT_SHM)
                return true;
    }
    return false;
}
