/* The names that _FORTIFY_SOURCE calls. Each checks a size, and then does what the plain name does. */
#ifndef SDP_PRELOAD_LIBC_FORTIFY_H
#define SDP_PRELOAD_LIBC_FORTIFY_H

#include <stddef.h>

_Noreturn void __chk_fail(void);

static inline void check_fits(size_t count, size_t capacity)
{
    if (count > capacity)
        __chk_fail();
}

#endif
