#include "preload/upgrade.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/auxv.h>

#include "common/input/environment.h"
#include "common/input/text.h"
#include "preload/libc/symbols.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/process/process.h"

#define PRELOAD_VARIABLE "LD_PRELOAD"
enum { SEARCHED_NUMBERS = 1024 };

static bool has_variable(char *const environment[], const char *name)
{
    for (size_t i = 0; environment[i]; i++)
        if (text_starts(environment[i], name) && environment[i][strlen(name)] == '=')
            return true;
    return false;
}

/* Asks the kernel, as the listeners of a server that was itself upgraded are not in the table. */
static bool leaves_a_listener(void)
{
    for (int fd = 0; fd < SEARCHED_NUMBERS; fd++)
        if (!SYS(fcntl, fd, F_GETFD) && sys_option(fd, SOL_SOCKET, SO_ACCEPTCONN, 0) &&
            sys_option(fd, SOL_SOCKET, SO_PROTOCOL, 0) == IPPROTO_TCP)
            return true;
    return false;
}

static bool is_upgrade(const char *path, char *const environment[])
{
    const char *own = (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
    return own && path && environment && !strcmp(path, own) && !has_variable(environment, PRELOAD_VARIABLE) &&
           !getauxval(AT_SECURE) && !process_is_confined() && !is_vfork_child() && leaves_a_listener();
}

static char *append(char ***entry, char *text, const char *name, const char *value)
{
    *(*entry)++ = text;
    return stpcpy(stpcpy(stpcpy(text, name), "="), value) + 1;
}

struct upgrade upgrade_prepare(const char *path, char *const environment[])
{
    struct upgrade upgrade = {0};
    int saved = errno;
    if (is_upgrade(path, environment)) {
        const char *library = object_of_library()->l_name;
        size_t given = 0, slots = 2; /* the preload, and the end */
        while (environment[given])
            given++;
        for (const char *name = environment_next(NULL); name; name = environment_next(name))
            slots++;
        slots += given;
        upgrade.size = slots * sizeof(char *) + sizeof(struct startup) + sizeof PRELOAD_VARIABLE + strlen(library) + 1;
        if ((upgrade.environment = pages_take(upgrade.size))) {
            char **entry = mempcpy(upgrade.environment, environment, given * sizeof(char *));
            char *text = append(&entry, (char *)(upgrade.environment + slots), PRELOAD_VARIABLE, library);
            *entry = NULL;
            for (const char *name = environment_next(NULL); name; name = environment_next(name), *entry = NULL)
                if (strcmp(name, "HOME") != 0 && !has_variable(upgrade.environment, name))
                    text = append(&entry, text, name, environment_get(name));
        }
    }
    errno = saved;
    return upgrade;
}

void upgrade_discard(struct upgrade upgrade)
{
    int saved = errno;
    if (upgrade.environment)
        pages_give(upgrade.environment, upgrade.size);
    errno = saved;
}
