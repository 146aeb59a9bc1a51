#include "cli/doctor/doctor.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"
#include "cli/print.h"
#include "cli/run/run.h"
#include "sdp_core/verbs/transcript.h"

enum { FINGERPRINT_SIZE = 8 };

static bool has_problem;

__attribute__((format(printf, 4, 0))) static void print(const char *level, const char *subject, const char *remedy,
                                                        const char *format, va_list arguments)
{
    char text[2 * PATH_MAX];

    vsnprintf(text, sizeof text, format, arguments);
    printf("%-8s%s: ", level, subject);
    print_escaped(text);
    if (remedy) {
        printf("\n%8sremedy: ", "");
        print_escaped(remedy);
    }
    putchar('\n');
}

#define PRINT_FINDING(level, remedy)                  \
    va_list arguments;                                \
    va_start(arguments, format);                      \
    print(level, subject, remedy, format, arguments); \
    va_end(arguments)

void found_good(const char *subject, const char *format, ...)
{
    PRINT_FINDING("ok", NULL);
}

void found_limit(const char *subject, const char *remedy, const char *format, ...)
{
    PRINT_FINDING("note", remedy);
}

void found_problem(const char *subject, const char *remedy, const char *format, ...)
{
    PRINT_FINDING("problem", remedy);
    has_problem = true;
}

static void examine_library(void)
{
    char library[PATH_MAX];

    if (find_library(library))
        found_good("library", "%s, version " SDP_VERSION, library);
    else
        found_problem("library", "Run `make install`, or install the package.", "`sdp run` cannot use it");
}

static void examine_rules(struct ruleset *ruleset)
{
    struct report report = {0};

    ruleset_load(ruleset, &report);
    if (report.errors) {
        found_problem("rules", "`sdp check` lists every error. Until they are mended, everything stays on TCP.", "%s",
                      report.first_error);
        return;
    }
    found_good("rules", "%s: valid, %u rule%s", ruleset->origin, ruleset->rule_count,
               ruleset->rule_count == 1 ? "" : "s");
    warn_of_surprises(ruleset, &report);
    if (*report.first_warning)
        found_limit("rules", "`sdp check` lists every warning.", "%s", report.first_warning);
}

/* The proof of a transcript that no handshake has tells keys apart, and gives nothing of them away. */
static void print_fingerprints(struct keys *keys)
{
    static const struct transcript blank;
    const char *failure = hmac_load();

    if (failure)
        found_problem("key", "Install Nettle (libnettle8).", "it cannot be proved: %s", failure);
    for (unsigned i = 0; !failure && i < keys->count; i++) {
        uint8_t proof[PROOF_SIZE];
        char digits[2 * FINGERPRINT_SIZE + 1];
        memmove(keys->key[0], keys->key[i], KEY_SIZE);
        transcript_prove(keys, &blank, proof);
        for (size_t at = 0; at < FINGERPRINT_SIZE; at++)
            sprintf(digits + 2 * at, "%02x", proof[at]);
        found_good("key", "%s%s has the fingerprint %s", i ? "the second key in " : "", keys->path, digits);
    }
}

static void examine_key(const struct settings *settings)
{
    struct keys keys;

    if (settings->trust == TRUST_HOSTS)
        found_limit("key", "Where users do not trust each other, set trust = \"key\" at both ends.",
                    "none is asked for: any user of a peer's host is trusted");
    else if (keys_load(settings->key_file, &keys) == KEY_LOADED)
        print_fingerprints(&keys);
    else
        (host_has_rdma_device() ? found_problem : found_limit)("key", keys.remedy,
                                                               "connections between hosts stay on TCP");
}

static bool is_allowed(const struct settings *settings, enum transport transport)
{
    if (memchr(settings->transports.items, (int)transport, settings->transports.count))
        return true;
    found_limit(transport_names[transport], "To use it, add it to `transports`.", "only a rule that names it uses it");
    return false;
}

static void examine_host(void)
{
    struct ruleset ruleset;

    examine_library();
    examine_rules(&ruleset);
    if (is_allowed(&ruleset.settings, TRANSPORT_SHM))
        examine_shm();
    if (ruleset.settings.shm_folder)
        examine_shm_folder(ruleset.settings.shm_folder);
    if (is_allowed(&ruleset.settings, TRANSPORT_VERBS)) {
        examine_rdma(&ruleset.settings);
        examine_key(&ruleset.settings);
    }
    ruleset_free(&ruleset);
}

int doctor_command(int argc, char **argv)
{
    pid_t pid = 0;

    while (next_option(argc, argv, (const struct option[]){{"pid", required_argument, NULL, 'p'}, END_OF_OPTIONS}) !=
           -1) {
        if (pid)
            usage_error("choose one process");
        pid = pid_argument(optarg);
    }
    if (optind < argc)
        usage_error("too many arguments");
    if (pid)
        examine_process(pid);
    else
        examine_host();
    return has_problem ? EXIT_FAILURE : EXIT_SUCCESS;
}
