#include "preload/libc/real.h"

#include "preload/libc/symbols.h"
#include "sdp_core/base/clock.h"

extern struct real __start_sdp_real[], __stop_sdp_real[];

UNINSTRUMENTED void *real_without_dlsym(void *_Atomic *cache, const char *name)
{
    if (!*cache) {
        void *next = symbol_after(object_of_library(), name);
        /* If the program opened this library itself, libc came before it. */
        for (const struct link_map *object = object_of_libc(); !next && object; object = object->l_next)
            next = object == object_of_library() ? NULL : symbol_in(object, name);
        *cache = next;
    }
    return *cache;
}

UNINSTRUMENTED __typeof__(dlsym) *real_dlsym(void)
{
    static void *_Atomic next;
    return real_without_dlsym(&next, "dlsym");
}

UNINSTRUMENTED bool real_any_is_in(const struct link_map *object)
{
    for (const struct real *real = __start_sdp_real; real != __stop_sdp_real; real++)
        if (symbol_in(object, real->name))
            return true;
    return false;
}

void *real_resolve(struct real *real)
{
    int saved = errno;
    void *address = real_dlsym()(RTLD_NEXT, real->name);
    if (!address)
        dlerror(); /* an older libc lacks some; the program must not find our error */
    real->address = address;
    errno = saved;
    return address;
}

/* Again at the first socket, which another library's constructor may open before ours has run. */
__attribute__((constructor)) static void bind_clock(void)
{
    const struct link_map *libc = object_of_libc();
    void *reader = libc ? symbol_in(libc, "clock_gettime") : NULL;
    if (reader && reader != clock_reader)
        clock_reader = reader;
}

void real_resolve_all(void)
{
    bind_clock();
    for (struct real *real = __start_sdp_real; real != __stop_sdp_real; real++)
        real_address(real);
}

long libc_failure(long negative_errno)
{
    errno = (int)-negative_errno;
    return -1;
}
