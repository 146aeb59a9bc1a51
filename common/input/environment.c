#include "common/input/environment.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/input/script.h"
#include "common/input/text.h"

const char *const simple_variables[] = {"SIMPLE_LIBSDP", "ALWAYS_USE_SDP"};

static atomic_bool captured;
static struct startup startup = {.mark = STARTUP_MARK};
static char first_folder[PATH_MAX];

static unsigned local_ranks = 1;

static bool is_ours(const char *entry)
{
    for (size_t i = 0; i < COUNT_OF(simple_variables); i++)
        if (text_starts(entry, simple_variables[i]) && entry[strlen(simple_variables[i])] == '=')
            return true;
    return text_starts(entry, "HOME=") || (text_starts(entry, VARIABLE_PREFIX) && strchr(entry, '='));
}

static void decode(char *name, char *value)
{
    size_t size = strlen(value) / 2, dropped = strlen(HEX_VARIABLE_PREFIX) - strlen(VARIABLE_PREFIX);

    if (text_from_hex(value, (unsigned char *)value, size))
        value[size] = '\0';
    char *rest = name + strlen(HEX_VARIABLE_PREFIX);
    memmove(rest - dropped, rest, (size_t)(value - rest) + strlen(value) + 1);
}

static const char *value_of(const char *name)
{
    return name + strlen(name) + 1;
}

static size_t entry_size(const char *name)
{
    return strlen(name) + strlen(value_of(name)) + 2;
}

static bool read_folder(char folder[PATH_MAX])
{
    int saved = errno;
    bool found = syscall(SYS_getcwd, folder, PATH_MAX) > 0 && *folder == '/';

    errno = saved;
    return found;
}

static void keep(const char *entry)
{
    size_t size = strlen(entry) + 1;

    if (size > sizeof startup.variables - startup.used) {
        startup.overflowed = true;
        return;
    }
    char *name = memcpy(startup.variables + startup.used, entry, size), *equals = strchr(name, '=');
    *equals = '\0';
    if (text_starts(name, HEX_VARIABLE_PREFIX))
        decode(name, equals + 1);
    if (strcmp(name, VARIABLE_PREFIX "LOG_DESTINATION") == 0 && *value_of(name) != '/' && strpbrk(value_of(name), "/."))
        read_folder(first_folder);
    startup.used += (uint32_t)entry_size(name);
}

/* Slurm lists every node, as "64(x999),32", and the first has the most. */
static unsigned count_local_ranks(char **environment)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_LOCAL_SIZE=", "MPI_LOCALNRANKS=", "MV2_COMM_WORLD_LOCAL_SIZE=",
                                        "LOCAL_WORLD_SIZE=", "SLURM_STEP_TASKS_PER_NODE="};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        for (char **entry = environment; entry && *entry; entry++) {
            const char *digit = text_starts(*entry, names[i]) ? *entry + strlen(names[i]) : "";
            unsigned count = 0;
            for (; *digit >= '0' && *digit <= '9' && count <= UINT16_MAX; digit++)
                count = 10 * count + (unsigned)(*digit - '0');
            if (count && count <= UINT16_MAX)
                return count;
        }
    }
    return 1;
}

void environment_capture(char **argv, char **environment)
{
    if (atomic_exchange(&captured, true))
        return;
    if (argv && argv[0]) {
        const char *executed = (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
        strncpy(startup.program, basename(argv[0]), sizeof startup.program - 1);
        strncpy(startup.script, script_name(argv, executed), sizeof startup.script - 1);
    }
    if (getauxval(AT_SECURE))
        return;
    local_ranks = count_local_ranks(environment);
    /* The first of a name counts, and a variable that the user set again must win over its inherited encoding. */
    for (int encoded = 0; encoded <= 1; encoded++)
        for (char **entry = environment; entry && *entry; entry++)
            if (is_ours(*entry) && text_starts(*entry, HEX_VARIABLE_PREFIX) == encoded)
                keep(*entry);
}

void environment_adopt(const struct startup *other)
{
    enum { MOST_USED = sizeof startup.variables - 2 }; /* room to end a name and its value */

    captured = true;
    startup = *other;
    startup.program[NAME_MAX] = startup.script[NAME_MAX] = '\0';
    startup.used = other->used < MOST_USED ? other->used : MOST_USED;
    memset(startup.variables + startup.used, 0, 2);
}

/* Another library's constructor may open a socket before ours has run. */
static void capture_if_early(void)
{
    environment_capture((char *[]){program_invocation_name, NULL}, environ);
}

const char *environment_program(void)
{
    capture_if_early();
    return startup.program;
}

unsigned environment_local_ranks(void)
{
    capture_if_early();
    return local_ranks;
}

const char *environment_script(void)
{
    capture_if_early();
    return startup.script;
}

bool environment_folder(char folder[PATH_MAX])
{
    capture_if_early();
    memcpy(folder, first_folder, PATH_MAX);
    return *folder == '/' || read_folder(folder);
}

const char *environment_next(const char *name)
{
    capture_if_early();
    name = name ? name + entry_size(name) : startup.variables;
    return name < startup.variables + startup.used ? name : NULL;
}

const char *environment_get(const char *name)
{
    for (const char *entry = environment_next(NULL); entry; entry = environment_next(entry))
        if (strcmp(entry, name) == 0)
            return value_of(entry);
    return NULL;
}

const char *environment_simple_variable(void)
{
    for (size_t i = 0; i < COUNT_OF(simple_variables); i++)
        if (environment_get(simple_variables[i]))
            return simple_variables[i];
    return NULL;
}

bool environment_overflowed(void)
{
    return startup.overflowed;
}
