/* The dynamic loader can bind code straight to libc. A function that is looked up by name is replaced by its wrapper;
 * where that cannot be done, the process stays on TCP. These calls depend on their caller's address. */
#include <dlfcn.h>

#include "preload/libc/real.h"
#include "preload/libc/symbols.h"
#include "preload/libc/tail_call.h"
#include "preload/sandbox.h"
#include "sdp_core/base/deferral.h"

static atomic_bool is_bypassed;

static void note_bypass(void)
{
    stay_on_tcp(REASON_LIBC_BYPASS);
    is_bypassed = true;
}

/* Whether `later` was loaded after `object`. `later` must be one that is never unloaded. */
UNINSTRUMENTED static bool is_before(const struct link_map *object, const struct link_map *later)
{
    while (later && (later = later->l_prev))
        if (later == object)
            return true;
    return false;
}

/* This library, or an interposer through which its wrappers reach libc. A wrapper would send it round in circles. */
UNINSTRUMENTED static bool serves_wrappers(const struct link_map *object, const char *name)
{
    const struct link_map *library = object_of_library();
    return object == library || (is_before(object, object_of_libc()) && !is_before(object, library) &&
                                 (symbol_in(object, name) || real_any_is_in(object)));
}

UNINSTRUMENTED static void before_load(Lmid_t namespace, const char *path, int flags, const void *caller)
{
    if (deferral.handler_frame && object_at(caller) != object_of_library())
        deferral_note_allocation();
    /* RTLD_DEEPBIND does nothing to what is loaded already. */
    bool binds_deeply = flags & RTLD_DEEPBIND && path && !path_is_glibc(path);
    if ((binds_deeply || namespace != LM_ID_BASE) && !(flags & RTLD_NOLOAD) && !deferral.depth &&
        object_at(caller) != object_of_library())
        note_bypass();
}

TAIL_CALL_WRAPPER(dlopen, choose_dlopen);
UNINSTRUMENTED void *choose_dlopen(void *arguments[3], const void *caller)
{
    static void *_Atomic next;
    before_load(LM_ID_BASE, arguments[0], (int)(long)arguments[1], caller);
    return real_without_dlsym(&next, "dlopen");
}

TAIL_CALL_WRAPPER(dlmopen, choose_dlmopen);
UNINSTRUMENTED void *choose_dlmopen(void *arguments[3], const void *caller)
{
    static void *_Atomic next;
    before_load((Lmid_t)arguments[0], arguments[1], (int)(long)arguments[2], caller);
    return real_without_dlsym(&next, "dlmopen");
}

UNINSTRUMENTED static __typeof__(dlvsym) *real_dlvsym(void)
{
    static void *_Atomic next;
    return real_without_dlsym(&next, "dlvsym");
}

struct search {
    const struct link_map *after;
    const char *name;
    void *found;
};

/* dl_iterate_phdr serves only to keep objects from being unloaded meanwhile. */
static int search_locked(struct dl_phdr_info *info, size_t size, void *argument)
{
    (void)info, (void)size;
    struct search *search = argument;
    search->found = symbol_after(search->after, search->name);
    return 1;
}

/* What the caller's look-up will find. The real call would take RTLD_NEXT to mean the next after this library. */
UNINSTRUMENTED static void *foresee(void *handle, const char *name, const char *version, const struct link_map *caller)
{
    if (version)
        return real_dlvsym()(handle, name, version);
    if (handle != RTLD_NEXT)
        return real_dlsym()(handle, name);
    struct search search = {caller, name, NULL};
    dl_iterate_phdr(search_locked, &search);
    return search.found ? search.found : symbol_in(object_of_libc(), name);
}

UNINSTRUMENTED static const struct link_map *glibc_object_at(const void *address)
{
    const struct link_map *object = object_at(address);
    return object && path_is_glibc(object->l_name) ? object : NULL;
}

/* The wrapper to give in place of what a look-up finds, or NULL to let the real call answer, and set dlerror. */
UNINSTRUMENTED static void *substitute(void *handle, const char *name, const char *version, const void *return_address)
{
    /* The search of all objects meets the wrapper by itself, unless it asks for a version. */
    void *wrapper = is_bypassed || (handle == RTLD_DEFAULT && !version) ? NULL : symbol_in(object_of_library(), name);
    if (!wrapper || deferral.depth)
        return NULL;
    const struct link_map *caller = object_at(return_address);
    if (serves_wrappers(caller, name) ||
        (handle == RTLD_NEXT && !version && (!caller || is_before(caller, object_of_library()))))
        return NULL;
    void *wrapped = real_dlsym()(RTLD_NEXT, name);
    void *found = wrapped ? foresee(handle, name, version, caller) : NULL;
    if (!found || found == wrapped)
        return found ? wrapper : NULL;
    const struct link_map *home = glibc_object_at(found);
    /* Before glibc 2.34, libc and libpthread each had a copy of many calls. */
    if (home && found == symbol_in(home, name) && glibc_object_at(wrapped))
        return wrapper;
    if (home)
        note_bypass();
    return NULL;
}

UNINSTRUMENTED static void *return_first(void *argument)
{
    return argument;
}

UNINSTRUMENTED static void *answer(void *arguments[3], void *wrapper, void *real)
{
    if (!wrapper)
        return real;
    arguments[0] = wrapper;
    return return_first;
}

TAIL_CALL_WRAPPER(dlsym, choose_dlsym);
UNINSTRUMENTED void *choose_dlsym(void *arguments[3], const void *caller)
{
    return answer(arguments, substitute(arguments[0], arguments[1], NULL, caller), real_dlsym());
}

TAIL_CALL_WRAPPER(dlvsym, choose_dlvsym);
UNINSTRUMENTED void *choose_dlvsym(void *arguments[3], const void *caller)
{
    return answer(arguments, substitute(arguments[0], arguments[1], arguments[2], caller), real_dlvsym());
}
