#include "preload/real.h"

#include <dlfcn.h>

extern struct real __start_sdp_real[], __stop_sdp_real[];

void *real_resolve(struct real *real)
{
    int saved = errno;
    void *address = dlsym(RTLD_NEXT, real->name);
    if (!address)
        dlerror(); /* an older libc lacks some; the program must not find our error */
    real->address = address;
    errno = saved;
    return address;
}

void real_resolve_all(void)
{
    for (struct real *real = __start_sdp_real; real != __stop_sdp_real; real++)
        real_address(real);
}

long libc_failure(long negative_errno)
{
    errno = (int)-negative_errno;
    return -1;
}
