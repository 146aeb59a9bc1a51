#include "common/loader/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

static const char *fill(void *library, const char *names, char *table)
{
    for (; *names; names += strlen(names) + 1, table += sizeof(void *)) {
        void *function = dlsym(library, names);
        if (!function)
            return dlerror();
        memcpy(table, &function, sizeof function);
    }
    return NULL;
}

const char *library_open(const char *soname, enum library_isolation isolation, const char *names, void *table)
{
    int saved_errno = errno;
    int flags = RTLD_NOW | RTLD_LOCAL;
    void *library = isolation == LIBRARY_OWN_LIBC ? dlmopen(LM_ID_NEWLM, soname, flags) : dlopen(soname, flags);
    const char *failure = library ? fill(library, names, table) : dlerror();

    errno = saved_errno;
    return failure;
}
