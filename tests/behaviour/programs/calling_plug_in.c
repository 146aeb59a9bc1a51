/* A plug-in that calls the program while the loader holds its lock. AT_LOAD has the function's address. */
#include <stdio.h>
#include <stdlib.h>

__attribute__((constructor)) static void at_load(void)
{
    void *function;
    const char *address = getenv("AT_LOAD");
    if (address && sscanf(address, "%p", &function) == 1)
        ((void (*)(void))function)();
}
