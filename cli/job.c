#include "cli/job.h"

#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "cli/key_file.h"
#include "cli/message.h"
#include "common/keys/key.h"

char *job_preload(const char *preloaded, const char *library)
{
    if (!preloaded || !*preloaded)
        return format_text("%s", library);

    char *copy = format_text("%s", preloaded), *rest = copy;
    bool present = false;
    while (rest && !present)
        present = fnmatch("libsdp.so*", basename(strsep(&rest, ": ")), 0) == 0;
    free(copy);
    return present ? format_text("%s", preloaded) : format_text("%s:%s", preloaded, library);
}

bool host_has_rdma_device(void)
{
    glob_t found;
    bool any = !glob(RDMA_DEVICES "*", 0, NULL, &found);

    globfree(&found);
    return any;
}

bool job_may_use_verbs(const struct ruleset *ruleset)
{
    for (unsigned i = 0; i < ruleset->rule_count; i++) {
        const struct rule *rule = &ruleset->rules[i];
        const struct preference *transports =
            rule->transports.count ? &rule->transports : &ruleset->settings.transports;
        if (rule->use != USE_TCP && memchr(transports->items, TRANSPORT_VERBS, transports->count))
            return true;
    }
    return false;
}

void job_ensure_key(const struct settings *settings)
{
    struct keys keys;
    char path[PATH_MAX];

    if (settings->trust != TRUST_KEY)
        return;
    enum key_status status = keys_load(settings->key_file, &keys);
    if (status == KEY_MISSING && !settings->key_file && key_personal_path(path)) {
        if (key_file_create(path) == KEY_FILE_FAILED)
            complain("warning: connections between hosts will stay on TCP: cannot create %s: %s", path,
                     strerror(errno));
    } else if (status != KEY_LOADED) {
        complain("warning: connections between hosts will stay on TCP: %s", keys.remedy);
    }
}
