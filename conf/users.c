/* Not getpwnam: a name service opens sockets and waits without a deadline, and we are inside the program's socket(). */
#include "conf/users.h"

#include <stdlib.h>

#include "common/input/text.h"

#define PASSWD_FILE "/etc/passwd"

/* A line begins NAME:PASSWORD:ID: */
static uid_t find_id(const char *passwd, const char *name)
{
    size_t length = strlen(name);

    for (const char *line = passwd; line && *line; line = strchr(line, '\n') + 1) {
        if (!text_starts(line, name) || line[length] != ':')
            continue;
        const char *colon = strpbrk(line + length + 1, ":\n");
        uint64_t id;
        if (*colon == ':' && read_number(colon + 1, &id) && id < NO_USER)
            return (uid_t)id;
    }
    return NO_USER;
}

void users_resolve(struct ruleset *ruleset, struct report *report)
{
    struct report reading = {.source = PASSWD_FILE};
    char *passwd = NULL;

    for (unsigned i = 0; i < ruleset->rule_count; i++) {
        report->line = ruleset->rules[i].line;
        for (struct name *user = ruleset->rules[i].user; user; user = user->next) {
            if (user->id != NO_USER)
                continue;
            if (!passwd && !reading.errors)
                passwd = text_read_file(ruleset->root, PASSWD_FILE, false, &reading);
            user->id = find_id(passwd, user->text);
            if (user->id == NO_USER)
                report_warning(report,
                               "user \"%.60s\" matches nobody, as it is not in " PASSWD_FILE
                               "; for a user from LDAP or the like, write the number that `id -u` prints",
                               user->text);
        }
    }
    report->line = 0;
    free(passwd);
}
