/* A plug-in that the cases load in ways that could bind it straight to libc. */
#include <dlfcn.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED ssize_t plug_in_read(int fd, void *bytes, size_t count)
{
    return read(fd, bytes, count);
}

/* Not a tail call, or the look-up would be the caller's. */
EXPORTED void plug_in_find_next(const char *name, void **address)
{
    *address = dlsym(RTLD_NEXT, name);
}

/* A function of its own that has the name of one of libc's. */
EXPORTED int daemon(int first, int second)
{
    return first + second;
}
